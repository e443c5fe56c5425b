"""Expands sweeps: a list instead of a scalar gives one setting for each combination."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_args, get_origin

from pydantic import BaseModel, GetPydanticSchema, TypeAdapter, ValidationError, ValidationInfo
from pydantic_core import core_schema

from tts_audit.api.component import Component
from tts_audit.api.errors import InputError
from tts_audit.api.registry import get_registry
from tts_audit.api.validation import combine_errors

MAX_COMBINATIONS = 1000
SWEEPABLE_KEY_COUNT = 5
"""The config keys that can be swept. Each counts as one point even without a sweep."""
T = TypeVar("T")


@dataclass(frozen=True)
class SweepPoint(Generic[T]):
    """One combination of a sweep: its `value`, and the swept keys that produced it."""

    value: T
    sweep: dict[str, Any]
    """The swept keys, with their values in this combination."""
    warnings: tuple[str, ...] = ()
    """Warnings for the user about how the value was selected."""


Expansion = list[SweepPoint[Any]]


def sweep_field(annotation: Any, expand_raw: Callable[[Any], Expansion] | None = None) -> Any:
    """Return pydantic metadata that validates a raw value as `SweepPoint`s of `annotation`.

    `expand_raw` replaces `expand_sweep` as the function that lists the combinations.
    """

    def validate(raw: Any, info: ValidationInfo) -> Expansion:
        context = {} if info.context is None else info.context
        expansion = expand_raw(raw) if expand_raw else expand_sweep(raw, annotation)
        _add_to_point_count(context, len(expansion))
        adapter, points, errors = TypeAdapter(annotation), [], []
        for point in expansion:
            try:
                value = adapter.validate_python(point.value, context=info.context)
                points.append(SweepPoint(value, point.sweep))
            except ValidationError as error:
                errors += error.errors()
        if errors:
            raise combine_errors(errors)
        return points

    def build_schema(_type: Any, handler: Any) -> core_schema.CoreSchema:
        item_schema = handler.generate_schema(annotation)
        return core_schema.with_info_plain_validator_function(
            validate, json_schema_input_schema=item_schema
        )

    return GetPydanticSchema(build_schema)


def expand_sweep(raw: Any, annotation: Any, key: str = "") -> Expansion:
    """Return every combination in `raw`, a value of type `annotation` at the dotted `key`."""
    types = list(_iter_types(annotation))
    takes_list = any(get_origin(part) in (list, tuple) for part in types)
    is_sweep = isinstance(raw, list) and raw and (not takes_list or isinstance(raw[0], list))
    if is_sweep:
        points: Expansion = []
        for item in raw:
            label = {key or "name": _format_label(item)}
            points += [
                SweepPoint(point.value, label | point.sweep)
                for point in expand_sweep(item, annotation, key)
            ]
            _check_combination_count(len(points))
        return points
    if not isinstance(raw, Mapping) or (model := _find_model_class(raw, types)) is None:
        return [SweepPoint(raw, {})]
    fields = model.model_fields
    parts = [
        expand_sweep(value, fields[name].annotation, f"{key}.{name}".lstrip("."))
        if name in fields
        else [SweepPoint(value, {})]
        for name, value in raw.items()
    ]
    return [
        SweepPoint(dict(zip(raw, point.value, strict=True)), point.sweep)
        for point in combine_expansions(parts)
    ]


def combine_expansions(parts: list[Expansion]) -> Expansion:
    """Return the Cartesian product of `parts`. Each point's value is a list with one per part."""
    _check_combination_count(math.prod(len(part) for part in parts))
    return [
        SweepPoint(
            [point.value for point in combination],
            {key: value for point in combination for key, value in point.sweep.items()},
        )
        for combination in itertools.product(*parts)
    ]


def format_sweep_suffix(sweep: Mapping[str, Any]) -> str:
    """Return `sweep` as a name suffix, `[key=value,...]`, or "" if it is empty."""
    return f"[{','.join(f'{key}={value}' for key, value in sweep.items())}]" if sweep else ""


def _check_combination_count(combination_count: int) -> None:
    if combination_count > MAX_COMBINATIONS:
        raise ValueError(
            f"the sweep is over the limit of {MAX_COMBINATIONS} combinations; shorten its lists"
        )


def _add_to_point_count(context: dict[str, Any], point_count: int) -> None:
    """Add `point_count` to the total in `context`, and raise `InputError` above the limit.

    This rejects many sweeps that are each within the limit, before their points are validated.
    """
    context["point_count"] = context.get("point_count", 0) + point_count
    if context["point_count"] > MAX_COMBINATIONS + SWEEPABLE_KEY_COUNT:
        raise InputError(
            f"the sweeps give results over the limit of {MAX_COMBINATIONS}; shorten them",
            "sweep_too_large",
        )


def _iter_types(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _iter_types(argument)


def _find_model_class(raw: Mapping, types: list[Any]) -> type[BaseModel] | None:
    for part in types:
        if isinstance(part, type) and issubclass(part, Component):
            return get_registry().components[part.kind].get(str(raw.get("name")), [None])[0]
        if isinstance(part, type) and issubclass(part, BaseModel):
            return part
    return None


def _format_label(raw: Any) -> Any:
    if isinstance(raw, Component):
        raw = {"name": raw.name, **raw.model_dump(mode="json", exclude_unset=True)}
    if isinstance(raw, Mapping):
        options = {
            key: value
            for key, value in raw.items()
            if key != "name" and not isinstance(value, list)
        }
        return f"{raw.get('name', '')}{format_sweep_suffix(options)}"
    if isinstance(raw, list):
        return "+".join(str(_format_label(item)) for item in raw)
    return raw if isinstance(raw, int | float | None) else str(raw)
