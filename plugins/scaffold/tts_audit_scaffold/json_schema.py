"""A JSON Schema of audit.yaml with the installed components, for completion in editors."""

from typing import Any

from pydantic.json_schema import models_json_schema

from tts_audit import get_registry
from tts_audit.config import Config

Schema = dict[str, Any]


def build_json_schema() -> Schema:
    """Return the schema of a config, with a definition for each installed component."""
    registry = get_registry()
    components = {
        kind: {name: classes[0] for name, classes in sorted(by_name.items())}
        for kind, by_name in registry.components.items()
    }
    classes: list[Any] = [
        Config,
        *(cls for by_name in components.values() for cls in by_name.values()),
    ]
    references, combined = models_json_schema([(cls, "validation") for cls in classes])
    definitions = _link_components(combined["$defs"])

    def pop_definition(cls: Any) -> Schema:
        return definitions.pop(references[cls, "validation"]["$ref"].rpartition("/")[2])

    for kind, by_name in components.items():
        forms = [
            _build_component_schema(kind, name, pop_definition(cls))
            for name, cls in by_name.items()
        ]
        name_only = {"type": "string"} if kind == "corpus" else {"enum": list(by_name)}
        definitions[kind] = {"anyOf": [name_only, *forms]}
    # These sections' required keys get their defaults from a plugin.
    defaults = registry.get_defaults()
    sections = {
        "Attack": defaults["attack"]["record"],
        "Data": defaults["data"],
        "Quality": defaults["quality"],
    }
    for title, section in sections.items():
        definitions[title].pop("required")
        for key, default in section.items():
            definitions[title]["properties"][key]["default"] = default
    for title in ("Attack", "Recipe", "Lora"):
        _allow_sweeps(definitions[title])
    root = pop_definition(Config)
    keys = root["properties"]
    keys |= {key: _allow_list(keys[key]) for key in ("base", "target")}
    keys["defenses"]["items"] = _allow_list({"$ref": "#/$defs/defense"})
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **root, "title": "audit.yaml", "$defs": definitions}


def _link_components(node: Any) -> Any:
    """Return `node` with a `$ref` to its kind for each option that holds a component."""
    if isinstance(node, list):
        return [_link_components(item) for item in node]
    if not isinstance(node, dict):
        return node
    linked = {key: _link_components(value) for key, value in node.items()}
    if isinstance(linked.get("component"), str):
        linked["$ref"] = f"#/$defs/{linked.pop('component')}"
    return linked


def _build_component_schema(kind: str, name: str, schema: Schema) -> Schema:
    _allow_sweeps(schema)
    key = "format" if kind == "corpus" else "name"
    schema["properties"] = {key: {"const": name}, **schema["properties"]}
    schema["required"] = [*schema.get("required", []), *([] if kind == "corpus" else [key])]
    return schema | {"title": name}


def _allow_sweeps(schema: Schema) -> None:
    schema["properties"] = {key: _allow_list(value) for key, value in schema["properties"].items()}


def _allow_list(schema: Schema) -> Schema:
    annotations: Schema = {key: schema[key] for key in ("description", "default") if key in schema}
    single = {key: value for key, value in schema.items() if key not in (*annotations, "title")}
    return {**annotations, "anyOf": [single, {"type": "array", "items": single}]}
