"""The commands for authors of configs and plugins: `schema` and `new-plugin`."""

from typing import TYPE_CHECKING

from tts_audit import hookimpl

if TYPE_CHECKING:
    import click

hooks_version = 1


@hookimpl
def register_commands() -> list["click.Command"]:
    from tts_audit_scaffold.commands import new_plugin, schema

    return [new_plugin, schema]
