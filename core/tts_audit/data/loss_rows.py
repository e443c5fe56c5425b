"""Validates the arrays that `evaluate_losses` gets, and joins them into one row for each clip."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tts_audit.api.errors import InputError
from tts_audit.api.losses import Arrays, are_losses_finite
from tts_audit.data.split import MIN_GROUP_SIZE
from tts_audit.toolkit.loss_objects import convert_to_losses

Groups = tuple[Iterable[Any] | None, Iterable[Any] | None]
"""The values of the members, and those of the non-members."""
PREFIXES = ("member", "nonmember")


class LossRow(NamedTuple):
    """What is known of one clip."""

    is_member: bool
    losses: Arrays
    base_losses: Arrays | None
    speaker: str | None
    duration: float

    @property
    def is_finite(self) -> bool:
        """Whether both models have a usable loss."""
        return are_losses_finite(self.losses) and are_losses_finite(self.base_losses or {})


def read_loss_rows(
    losses: Groups, base_losses: Groups, speakers: Groups, durations: Groups
) -> list[LossRow]:
    """Return a row for each member, then for each non-member. Raise `InputError` if invalid."""
    loss_groups = [
        _read_values(f"{prefix}_losses", values, _convert_losses)
        for prefix, values in zip(PREFIXES, losses, strict=True)
    ]
    sizes = [len(group) for group in loss_groups]
    columns = zip(
        [True] * sizes[0] + [False] * sizes[1],
        loss_groups[0] + loss_groups[1],
        _read_column("base_losses", base_losses, sizes, _convert_losses, None),
        _read_column("speakers", speakers, sizes, _convert_speaker, None),
        _read_column("durations", durations, sizes, _convert_duration, 1.0),
        strict=True,
    )
    rows = [LossRow(*values) for values in columns]
    usable_rows = [row for row in rows if row.is_finite]
    for prefix, is_member in zip(PREFIXES, (True, False), strict=True):
        if sum(row.is_member is is_member for row in usable_rows) < MIN_GROUP_SIZE:
            raise _build_error(f"{prefix}_losses: needs {MIN_GROUP_SIZE} or more finite losses")
    if len({(tuple(row.losses), tuple(row.base_losses or ())) for row in usable_rows}) > 1:
        raise _build_error("The losses have different parts. Give the same keys for every clip.")
    return rows


def _read_column(
    name: str, groups: Groups, sizes: list[int], convert: Callable[[Any], Any], default: object
) -> list[Any]:
    """Return the converted values of both `groups`, or `default` for each if neither is given."""
    if all(values is None for values in groups):
        return [default] * sum(sizes)
    column = []
    for prefix, values, size in zip(PREFIXES, groups, sizes, strict=True):
        argument = f"{prefix}_{name}"
        if values is None:
            raise _build_error(f"{argument}: is missing; give {name} for both groups or neither")
        if len(converted := _read_values(argument, values, convert)) != size:
            raise _build_error(
                f"{argument}: has {len(converted):,} items, and {prefix}_losses has {size:,}; give "
                "one for each clip"
            )
        column += converted
    return column


def _read_values(argument: str, values: Any, convert: Callable[[Any], Any]) -> list[Any]:
    is_scalar = getattr(values, "ndim", 1) == 0
    if is_scalar or isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise _build_error(f"{argument}: must be a list or an array, with one item for each clip")
    converted = []
    for index, value in enumerate(values):
        try:
            converted.append(convert(value))
        except ValueError as error:
            raise _build_error(f"{argument}[{index}]: {error}") from None
    return converted


def _convert_losses(value: Any) -> Arrays:
    """Return `value` as an audit stores it: in float32, and with its parts sorted."""
    losses = convert_to_losses(value)
    return {name: losses[name].astype(np.float32) for name in sorted(losses)}


def _convert_speaker(value: Any) -> str:
    name = value.item() if hasattr(value, "item") else value
    if name is None or name != name or not str(name).strip():  # NaN differs from itself.
        raise ValueError("is empty; name every speaker, or give no speakers")
    return str(name)


def _convert_duration(value: Any) -> float:
    try:
        seconds = float(value)
    except (TypeError, ValueError):
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError("must be a positive number")
    return seconds


def _build_error(message: str) -> InputError:
    return InputError(message, "invalid_losses")
