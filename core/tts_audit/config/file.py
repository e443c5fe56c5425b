"""Reads a YAML file into plain values, within limits."""

import re
from pathlib import Path
from typing import Any

import yaml

from tts_audit.api.errors import InputError
from tts_audit.api.text_files import read_text

MAX_BYTES = 2**18
MAX_DEPTH = 16
MAX_VALUE_COUNT = 20_000


class ConfigLoader(yaml.SafeLoader):
    """A safe loader that rejects duplicate keys, and has stricter implicit types than YAML 1.1.

    `no` (a language) and `0024` (an id) are strings, and `1e-5` is a float.
    """

    yaml_implicit_resolvers: dict = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen_keys:
                    problem = f"the key {key.value!r} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|(?i:null)|",
    "bool": r"(?i:true|false)",
    "int": r"-?(0|[1-9][0-9]{0,17})",
    "float": r"-?([0-9]*\.[0-9]+([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": "<<",
}.items():
    ConfigLoader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})\\Z"), None
    )


def read_yaml(path: Path) -> Any:
    """Return the plain values in the YAML file `path`, or raise `InputError` with the line."""
    # Pasting from a web page or a word processor brings no-break spaces.
    text = read_text(path, MAX_BYTES).replace("\xa0", " ")
    try:
        _check_size(text, path)
        return yaml.load(text, ConfigLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "Check the indentation, brackets and quotes there"
        if "\\t" in str(error.problem):
            hint = "YAML allows no tabs: use spaces"
        elif "double-quoted" in str(error.context):
            hint = "Write paths with / or in single quotes"
        raise InputError(f"{path}, line {line}: {error.problem}. {hint}.", "invalid_yaml") from None
    except (yaml.YAMLError, ValueError):
        raise InputError(
            f"{path} is not YAML. Start from `tts-audit init`.", "invalid_yaml"
        ) from None


def _check_size(text: str, path: Path) -> None:
    """Raise `InputError` if `text` is too deep or has too many values, with aliases expanded.

    It reads the parser's events, so no value is constructed.
    """
    value_count, anchor_sizes = 0, {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, ConfigLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, value_count))
            # An alias inside its own anchor expands infinitely.
            anchor_sizes[event.anchor] = MAX_VALUE_COUNT
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchor_sizes[anchor] = value_count - start
        value_count += (
            anchor_sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        )
        if len(open_collections) > MAX_DEPTH:
            raise InputError(
                f"{path} is nested past the limit of {MAX_DEPTH} levels. Flatten it.",
                "config_too_large",
            )
        if value_count > MAX_VALUE_COUNT:
            raise InputError(
                f"{path} is over the limit of {MAX_VALUE_COUNT:,} values, aliases expanded. "
                "Shorten it.",
                "config_too_large",
            )
