"""Prints the installed components."""

import inspect
import json
from typing import Any

import click

from tts_audit.api.errors import InputError
from tts_audit.api.registry import get_registry
from tts_audit.cli.display import print_line, print_table


def print_plugins(as_json: bool) -> None:
    """Print each component. Raise `InputError` afterwards if two packages define one name."""
    registry, conflicts = get_registry(), []
    listing: dict[str, dict[str, Any]] = {kind: {} for kind in registry.components}
    for kind, by_name in registry.components.items():
        for name in sorted(by_name):
            try:
                component = registry.find(kind, name)
            except ValueError as conflict:
                conflicts.append(str(conflict))
                continue
            listing[kind][name] = {
                "package": registry.packages[component],
                "summary": (inspect.getdoc(component) or "").partition("\n")[0],
                "options": component.model_json_schema()["properties"],
            }
    if as_json:
        click.echo(json.dumps(listing, indent=1))
    else:
        rows = (
            [kind, name, entry["package"], entry["summary"], ", ".join(entry["options"])]
            for kind, entries in listing.items()
            for name, entry in entries.items()
        )
        print_table(["Kind", "Name", "Package", "What it is", "Options"], rows)
    print_load_errors()
    if conflicts:
        raise InputError(conflicts, "plugin_conflict")


def print_load_errors() -> None:
    """Print why each broken plugin was not loaded."""
    for message in get_registry().load_errors:
        print_line(message, "yellow", error=True)
