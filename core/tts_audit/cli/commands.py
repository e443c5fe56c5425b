"""The core's commands. Each imports what it needs, so that `--help` is fast."""

import atexit
import gc
import io
import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from tts_audit.api.discovery import load_plugin_commands
from tts_audit.api.errors import AuditError, InputError, suggest_name
from tts_audit.decision.verdicts import get_exit_status

config_argument = click.argument("config", type=Path, default="audit.yaml")
set_option = click.option(
    "--set", "settings", multiple=True, metavar="KEY=VALUE", help="Override a key of the config."
)


class CommandGroup(click.Group):
    """Adds the plugins' commands, and turns exceptions into messages and exit statuses."""

    def list_commands(self, context: click.Context) -> list[str]:
        return sorted({*self.commands, *load_plugin_commands()})

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return self.commands.get(name) or load_plugin_commands().get(name)

    def invoke(self, context: click.Context) -> Any:
        from tts_audit.cli.display import print_error

        try:
            return super().invoke(context)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            if os.environ.get("TTS_AUDIT_DEBUG"):
                raise
            print_error(error)
            sys.exit(error.exit_status if isinstance(error, AuditError) else 1)


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tts-audit")
def main() -> None:
    """Tell whether a fine-tuned text-to-speech model leaks its training data.

    Exit status: 0 done; 1 the run failed; 2 bad usage, config or input; 3 the gate failed;
    4 the gate is inconclusive.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # The libraries create a million long-lived objects, and collecting them wastes seconds.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # A name that the terminal's encoding lacks must not cost the user the results.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command()
@click.argument("template", default="example")
def init(template: str) -> None:
    """Write a commented audit.yaml: example, checkpoint, script, endpoint or paper."""
    from tts_audit.api.registry import get_registry

    templates = get_registry().merge_hook_results("register_templates")
    if template not in templates:
        hint = suggest_name(template, templates)
        raise InputError(f"There is no template {template!r}; {hint}", "unknown_template")
    content = templates[template]
    files = {"audit.yaml": content} if isinstance(content, str) else content
    if existing := next(filter(os.path.lexists, files), None):
        raise InputError(
            f"{existing} exists already. Rename it, or use another directory.", "file_exists"
        )
    for name, text in files.items():
        with Path(name).open("x", encoding="utf-8") as file:
            file.write(text)
    click.echo(f"Wrote {' and '.join(files)}. Next: tts-audit check audit.yaml")


@main.command()
@config_argument
@set_option
@click.option("--quick", is_flag=True, help="Load no model, and so estimate no time.")
def check(config: Path, settings: tuple[str, ...], quick: bool) -> None:
    """List every problem in a config, or show its plan and cost."""
    from tts_audit import audit
    from tts_audit.cli.plan_display import print_plan
    from tts_audit.cli.plugin_listing import print_load_errors

    print_load_errors()
    plan = audit.check(config, settings, progress=sys.stderr.isatty())
    print_plan(plan, estimates_time=not quick)


@main.command()
@config_argument
@set_option
@click.option("--json", "as_json", is_flag=True, help="Print results.json, and nothing else.")
def run(config: Path, settings: tuple[str, ...], as_json: bool) -> None:
    """Run an audit, or resume it."""
    from tts_audit import audit
    from tts_audit.cli.display import redirect_stdout_to_stderr
    from tts_audit.cli.plugin_listing import print_load_errors
    from tts_audit.cli.results_display import print_results

    with redirect_stdout_to_stderr() if as_json else nullcontext():
        print_load_errors()
        results: Any = audit.run(config, settings)
    if as_json:
        click.echo(json.dumps(results, indent=1))
    else:
        print_results(results)
    sys.exit(get_exit_status(results["gate"]["status"] if results["gate"] else None))


@main.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def plugins(as_json: bool) -> None:
    """List the installed components and their options."""
    from tts_audit.cli.plugin_listing import print_plugins

    print_plugins(as_json)


@main.command()
@click.argument("directory", type=Path)
@click.option("--yes", is_flag=True, help="Delete fine-tuned models without asking.")
def clean(directory: Path, yes: bool) -> None:
    """Delete an output directory's audio, transcripts and models, and keep its results."""
    from tts_audit.cli.display import format_size
    from tts_audit.pipeline.clean import MODELS_LABEL, delete_private_files, summarize_private_files

    summary = summarize_private_files(directory)
    click.echo(f"To delete from {directory}:")
    for label, (count, size) in summary.items():
        if size:
            click.echo(f"  {label}: {f'{count:,}, ' if count else ''}{format_size(size)}")
    if summary[MODELS_LABEL][0] and not yes and is_interactive():
        warning = "The models can be had again only by training. `tts-audit export` keeps one."
        click.confirm(f"{warning} Delete them?", abort=True)
    remaining = delete_private_files(directory)
    click.echo("Deleted the stored audio, transcripts and models. The results are kept.")
    if remaining:
        count, example = len(remaining), remaining[0]
        click.echo(f"Files that tts-audit did not write are kept: {count:,}, such as {example}")


def is_interactive() -> bool:
    return sys.stdin.isatty()
