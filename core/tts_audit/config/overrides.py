"""Applies the command line's `--set` overrides to a raw config."""

import re
from collections.abc import Mapping, Sequence
from os.path import exists
from pathlib import Path
from typing import Any

import yaml

from tts_audit.api.errors import InputError
from tts_audit.config.file import ConfigLoader
from tts_audit.config.target import WEIGHT_OPTIONS


def apply_overrides(raw: Mapping[str, Any], settings: Sequence[str]) -> Mapping[str, Any]:
    """Return the config `raw` with `settings` applied. Each is `key.key=value`, in YAML."""
    for setting in settings:
        key, has_value, text = setting.partition("=")
        if not (has_value and (keys := re.findall(r"[^.\[\]\s]+", key))):
            raise InputError(
                "--set takes KEY=VALUE, such as target.checkpoint=model_2000.pt", "invalid_override"
            )
        try:
            value = yaml.load(text, ConfigLoader)
        except yaml.YAMLError:
            raise InputError(
                f"--set {key}: its value is not YAML; put it in quotes", "invalid_override"
            ) from None
        raw = _set_nested(raw, keys, _resolve_paths(value, keys[-1]), key)
    return raw


def _set_nested(node: Any, keys: list[str], value: Any, full_key: str) -> Any:
    """Return a copy of `node` with `value` at the path `keys`. `full_key` is the key as typed."""
    if not keys:
        return value
    key, *remaining_keys = keys
    if isinstance(node, list):
        if not (key.isdecimal() and int(key) < len(node)):
            raise InputError(
                f"--set {full_key}: give a list index from 0 to {len(node) - 1}", "invalid_override"
            )
        items = list(node)
        items[int(key)] = _set_nested(node[int(key)], remaining_keys, value, full_key)
        return items
    if not isinstance(node, Mapping):  # A component that is only named, or a corpus's path.
        node = {} if node is None else {"path" if full_key.startswith("data.") else "name": node}
    return {**node, key: _set_nested(node.get(key), remaining_keys, value, full_key)}


def _resolve_paths(value: Any, key: str) -> Any:
    """Return `value` with paths resolved against the working directory, not the config's."""
    if isinstance(value, list):
        return [_resolve_paths(item, key) for item in value]
    if not isinstance(value, str):
        return value
    is_existing_path = re.search(r"[./]", value) and exists(value)  # noqa: PTH110
    is_path = key in ("output", *WEIGHT_OPTIONS) or is_existing_path
    return str(Path(value).expanduser().absolute()) if is_path else value
