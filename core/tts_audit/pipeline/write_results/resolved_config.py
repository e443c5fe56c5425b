"""Dumps a config with all defaults, so that running the dump repeats the audit."""

from typing import Any

from pydantic import BaseModel

from tts_audit.api.component import Component
from tts_audit.api.hashing import compute_digest
from tts_audit.config.schema import Config
from tts_audit.config.sweeps import SweepPoint, format_sweep_suffix
from tts_audit.pipeline.plan.attacks import iter_named_attacks


def dump_resolved_config(config: Config) -> dict[str, Any]:
    """Return `config` as JSON values, with its components' defaults and its sweeps included."""
    dumped = {key: _dump_value(value) for key, value in config}
    dumped["defenses"] = [stack for sweep in dumped["defenses"] for stack in sweep]
    dumped["attacks"] = [
        _dump_value(point) | {"name": name + format_sweep_suffix(point.sweep)}
        for name, point in iter_named_attacks(config)
    ]
    # A recipe's unset keys come from the backend, so they stay unset.
    dumped["finetune"] = [_dump_set_keys(point.value) for point in config.finetune]
    dumped["pretrain"] = config.pretrain and _dump_set_keys(config.pretrain)
    for key in ("base", "target", "finetune"):
        swept_keys = {name for point in getattr(config, key) for name in point.sweep}
        dumped[key] = _collapse_sweep(dumped[key], swept_keys)
    return dumped


def _dump_set_keys(options: BaseModel) -> dict[str, Any]:
    return options.model_dump(mode="json", exclude_unset=True)


def _dump_value(value: Any) -> Any:
    if isinstance(value, Component):
        return value.to_config()
    if isinstance(value, BaseModel):
        return {key: _dump_value(item) for key, item in value}
    if isinstance(value, SweepPoint):
        return _dump_value(value.value)
    if isinstance(value, list | tuple):
        return [_dump_value(item) for item in value]
    return value if isinstance(value, int | float | None) else str(value)


def _collapse_sweep(points: list[Any], swept_keys: set[str]) -> Any:
    """Return one mapping with a list at each of `swept_keys`, so that results keep their names."""
    if not points or "name" in swept_keys:
        return points or None
    collapsed = dict(points[0]) if swept_keys else points[0]
    for key in {name.partition(".")[0] for name in swept_keys}:
        values = list({compute_digest(point.get(key)): point.get(key) for point in points}.values())
        nested_keys = {name.partition(".")[2] for name in swept_keys if name.startswith(f"{key}.")}
        collapsed[key] = values if key in swept_keys else _collapse_sweep(values, nested_keys)
    return collapsed
