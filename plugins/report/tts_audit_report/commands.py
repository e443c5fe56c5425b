"""The commands that read a finished audit. Each imports what it needs, so `--help` is fast."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tts_audit import InputError

if TYPE_CHECKING:
    from tts_audit_report.comparison import Comparison, MetricComparison

directory_argument = click.argument("directory", type=Path)


@click.command()
@directory_argument
def report(directory: Path) -> None:
    """Rebuild report.html, and other plugins' reports, from the results in a directory."""
    from tts_audit import Audit
    from tts_audit.pipeline import create_reporters
    from tts_audit.results import replace_file

    audit = Audit(directory)
    for reporter in create_reporters():
        replace_file(directory / reporter.file_name, reporter.render(audit).encode())
        click.echo(f"Wrote {directory / reporter.file_name}")


@click.command()
@directory_argument
@click.option("--output", type=Path, required=True, help="A new directory for the model.")
@click.option("--model", "name", help="Its name in the results. By default, the gate's choice.")
def export(directory: Path, output: Path, name: str | None) -> None:
    """Write an audited model to a directory that its own tools load."""
    from tts_audit.cli import print_line
    from tts_audit_report.export import export_model
    from tts_audit_report.run import Run

    model = export_model(Run.read(directory), name, output)
    print_line(f"Wrote the model {model['name']!r} to {output}.")
    if model["gate"] != "pass":
        print_line("It has not passed a gate.", "yellow")
    if model["stack"]:
        print_line(
            "The weights hold a defense that acts on training, but none that acts on queries."
        )


@click.command()
@directory_argument
@click.option("--speakers", is_flag=True, help="List speakers, not recordings.")
@click.option("--top", type=click.IntRange(1), default=100, show_default=True, help="Row count.")
def exposed(directory: Path, speakers: bool, top: int) -> None:
    """Print the most exposed recordings or speakers, as CSV."""
    from tts_audit.cli import print_line
    from tts_audit.results import REMOVAL_NOTE
    from tts_audit_report.export import format_exposed_table
    from tts_audit_report.run import Run

    run = Run.read(directory)
    click.echo(format_exposed_table(run, speakers, top).replace("\r\n", "\n"), nl=False)
    warnings = list(run.results["summary"]["warnings"])
    if run.results["summary"]["verdict"] not in ("leak", "used"):
        warnings.append("The audit found no leak, so this order is not a finding.")
    elif not run.is_claim:
        warnings.append(REMOVAL_NOTE)
    for warning in warnings:
        print_line(warning, "yellow", error=True)


@click.command()
@click.argument("a", type=Path)
@click.argument("b", type=Path)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--html", "html_path", type=Path, help="Also write the comparison to this new file.")
def compare(a: Path, b: Path, as_json: bool, html_path: Path | None) -> None:
    """Tell whether the run in directory B leaks less than the one in A."""
    from tts_audit_report import comparison
    from tts_audit_report.run import Run

    runs = Run.read(a), Run.read(b)
    result = comparison.compare(*runs)
    if html_path:
        _write_new_file(html_path, comparison.render_comparison(result, *runs))
    if as_json:
        click.echo(json.dumps(result, indent=1))
    else:
        _print_comparison(result)


def _write_new_file(path: Path, text: str) -> None:
    try:
        path.touch(0o600, exist_ok=False)
    except OSError as error:
        message = f"--html: can't create {path} ({error.strerror}); choose another"
        raise InputError(message, "output_not_writable") from None
    path.write_text(text, encoding="utf-8")
    click.echo(f"Wrote {path}", err=True)


def _print_comparison(comparison: "Comparison") -> None:
    from tts_audit.cli import print_line, print_table

    print_line(f"A: {comparison['a']}")
    print_line(f"B: {comparison['b']}")
    rows = []
    for pair in comparison["results"]:
        labels = [pair["attack"], pair["defense"], pair["level"]]
        change = "not valid" if pair["void"] else pair["change"]
        rows.append([*labels, "AUC", *_format_metric(pair["auc"]), change])
        rows.append(["", "", "", "TPR at 1% FPR", *_format_metric(pair["tpr_at_1pct_fpr"]), ""])
    headings = ["Attack", "Defense", "Level", "Rate", "A", "B", "B - A (95% interval)", "B leaks"]
    print_table(headings, rows)
    print_line(comparison["headline"], "bold")
    for warning in comparison["warnings"]:
        print_line(warning, "yellow")


def _format_metric(metric: "MetricComparison") -> list[str]:
    low, high = metric["interval"]
    difference = f"{metric['difference']:+z.3f} ({low:+z.3f} to {high:+z.3f})"
    return [f"{metric['a']:.3f}", f"{metric['b']:.3f}", difference]
