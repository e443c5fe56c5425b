"""Renders reference.md from the JSON Schema of a config."""

import json
from collections import Counter

from tts_audit import KINDS

SECTIONS = {
    "Data": "data",
    "Split": "split",
    "Recipe": "finetune",
    "Lora": "finetune.lora",
    "Attack": "attacks",
    "Quality": "quality",
    "Gate": "gate",
    "Report": "report",
}
INTRODUCTION = """# Reference

Every key of `audit.yaml`, and every component with its options. [The config](config.md) explains
how they fit together, and where a list of values makes a sweep. `python docs/generate.py` writes
this page from the code.
"""
BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
TYPE_NAMES = {"object": "mapping", "array": "list", "string": "text"}
MIN_SHARING_COMPONENTS = 4
"""An option that so many components of a kind have is listed once for all of them."""


def render_page(schema: dict) -> str:
    lines = [INTRODUCTION, "## Top level", "", *_render_table(_render_rows(schema))]
    for title, key in SECTIONS.items():
        section = schema["$defs"][title]
        lines += [f"## `{key}`", "", _join_lines(section["description"]), ""]
        lines += _render_table(_render_rows(section, with_defaults=title != "Recipe"))
    for kind in KINDS:
        lines += _render_kind(kind, schema["$defs"][kind]["anyOf"][1:])
    return "\n".join(lines)


def _render_kind(kind: str, components: list[dict]) -> list[str]:
    rows = [_render_rows(component) for component in components]
    counts = Counter(row for component_rows in rows for row in component_rows.items())
    shared = {key: row for (key, row), count in counts.items() if count >= MIN_SHARING_COMPONENTS}
    lines = [f"## Components: {kind}", ""]
    if shared:
        lines += ["These options are shared. Each component below names those that it has.", ""]
        lines += _render_table(shared)
    for component, component_rows in zip(components, rows, strict=True):
        summary = _join_lines(component.get("description", "").partition("\n\n")[0])
        shared_keys = [key for key, row in component_rows.items() if shared.get(key) == row]
        if shared_keys:
            summary += f" Shared options: {', '.join(f'`{key}`' for key in shared_keys)}."
        lines += [f"### `{component['title']}`", "", summary, ""]
        own_rows = {key: row for key, row in component_rows.items() if key not in shared_keys}
        lines += _render_table(own_rows)
    return lines


def _render_table(rows: dict[str, str]) -> list[str]:
    header = ["| Key | Type | Default | Meaning |", "| --- | --- | --- | --- |"]
    return [*header, *rows.values(), ""] if rows else []


def _render_rows(schema: dict, with_defaults: bool = True) -> dict[str, str]:
    """Return the table row of each property of `schema`, by key."""
    rows = {}
    for key, option in schema["properties"].items():
        if "const" in option and key in ("name", "format"):
            continue
        default = option.get("default") if with_defaults else None
        default_text = "" if default in (None, "", {}) else _format_value(default)
        if key in schema.get("required", []):
            default_text = "required"
        description = _join_lines(option.get("description", ""))
        rows[key] = f"| `{key}` | {_describe_type(option)} | {default_text} | {description} |"
    return rows


def _describe_type(schema: dict) -> str:
    """Return the type and the range of the values that `schema` allows."""
    if alternatives := schema.get("anyOf"):
        # The list form that makes a sweep is omitted, and so is null.
        kept = [
            each
            for each in alternatives
            if each.get("type") != "null" and each.get("items") not in alternatives
        ]
        return " or ".join(dict.fromkeys(map(_describe_type, kept)))
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return name if name in KINDS else "any" if name == "JsonValue" else "mapping"
    if "enum" in schema or "const" in schema:
        return " or ".join(map(_format_value, schema.get("enum") or [schema["const"]]))
    if "items" in schema:
        return f"list of {_describe_type(schema['items'])}"
    name = "path" if schema.get("format") == "path" else schema.get("type", "any")
    bounds = [f"{symbol} {schema[key]:g}" for key, symbol in BOUND_SYMBOLS.items() if key in schema]
    return f"{TYPE_NAMES.get(name, name)} {', '.join(bounds)}".strip()


def _format_value(value: object) -> str:
    return "`" + json.dumps(value).replace('"', "") + "`"


def _join_lines(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")
