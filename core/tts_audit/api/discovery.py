"""Imports the installed plugins. It is separate from the registry so that `--help` is fast."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

import pluggy

from tts_audit.api import hookspecs

if TYPE_CHECKING:
    import click


def list_entry_points() -> list[EntryPoint]:
    """Return the entry points of the installed plugins, sorted by name."""
    return sorted(entry_points(group="tts_audit"), key=lambda entry_point: entry_point.name)


def create_manager(extra_hookspecs: Iterable[object] = ()) -> pluggy.PluginManager:
    """Return a plugin manager with the core's hook specs and `extra_hookspecs`."""
    manager = pluggy.PluginManager("tts_audit")
    for module in (hookspecs, *extra_hookspecs):
        manager.add_hookspecs(module)  # type: ignore[arg-type]
    return manager


def isolate_plugin(plugin: object, extra_hookspecs: Iterable[object] = ()) -> pluggy.PluginManager:
    """Return a manager with only `plugin`. Raise `ValueError` if its `hooks_version` differs."""
    version = getattr(plugin, "hooks_version", 1)
    if version != hookspecs.HOOKS_VERSION:
        raise ValueError(
            f"it was built for version {version} of the hooks, and this tts-audit has version "
            f"{hookspecs.HOOKS_VERSION}; upgrade the older of the two"
        )
    manager = create_manager(extra_hookspecs)
    manager.register(plugin)
    return manager


@cache
def load_plugin_commands() -> dict[str, "click.Command"]:
    """Return the plugins' commands by name. If two have one name, the first plugin's is used."""
    commands: dict[str, click.Command] = {}
    for entry_point in list_entry_points():
        with suppress(Exception):  # The registry reports a broken plugin.
            for registered in isolate_plugin(entry_point.load()).hook.register_commands():
                commands = {command.name: command for command in registered} | commands
    return commands
