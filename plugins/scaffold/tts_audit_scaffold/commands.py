"""The commands. Each imports what it needs, so that `--help` is fast."""

import json
from pathlib import Path

import click


@click.command("new-plugin")
@click.argument("name")
@click.option(
    "--kind",
    default="backend",
    show_default=True,
    help="backend, probe, query, extractor, aligner, scorer, defense, corpus, transcriber, "
    "segmenter or executor.",
)
def new_plugin(name: str, kind: str) -> None:
    """Write a working plugin package, with tests, into a new directory NAME."""
    from tts_audit_scaffold.package import write_plugin

    directory = write_plugin(name, kind, Path())
    click.echo(
        f"Wrote {directory}/. Next: pip install -e './{directory}[test]' && pytest {directory}"
    )


@click.command()
def schema() -> None:
    """Print a JSON Schema of audit.yaml, for completion in editors."""
    from tts_audit_scaffold.json_schema import build_json_schema

    click.echo(json.dumps(build_json_schema(), indent=1))
