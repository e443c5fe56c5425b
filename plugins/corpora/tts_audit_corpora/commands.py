"""The commands `corpus` and `holdout`. Each imports what it needs, so `--help` is fast."""

from pathlib import Path

import click

FRACTION = click.FloatRange(0, 1, min_open=True, max_open=True)


@click.command()
@click.argument("path", type=Path)
@click.option("--format", "layout", help="The layout, if it is not recognised.")
@click.option("--language", default="en", show_default=True, help="For rows that name none.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def corpus(path: Path, layout: str | None, language: str, as_json: bool) -> None:
    """Show the records of a corpus as they are read."""
    from tts_audit_corpora.listing import print_corpus

    print_corpus(path, layout, language, as_json)


@click.command()
@click.argument("path", metavar="LIST", type=Path)
@click.option("--output", type=Path, required=True, help="A new directory for the two lists.")
@click.option("--max-tpr", type=FRACTION, default=0.05, show_default=True, help="The gate's limit.")
@click.option("--at-fpr", type=FRACTION, default=0.01, show_default=True, help="The gate's FPR.")
@click.option("--clips", type=click.IntRange(2), help="Hold out about N clips, for any gate.")
@click.option("--speakers", type=click.IntRange(0), help="Also hold out N whole speakers.")
@click.option("--seed", type=click.IntRange(0), help="Repeats an earlier split.")
@click.option("--format", "layout", help="The layout, if it is not recognised.")
def holdout(
    path: Path,
    output: Path,
    max_tpr: float,
    at_fpr: float,
    clips: int | None,
    speakers: int | None,
    seed: int | None,
    layout: str | None,
) -> None:
    """Before you train, split a list at random into clips to train on and clips to hold out."""
    from tts_audit import InputError, create
    from tts_audit.cli import print_line
    from tts_audit.decision import Limit
    from tts_audit.results import format_percent, pluralize
    from tts_audit.runtime import show_progress
    from tts_audit_corpora.holdout.lists import write_holdout

    if max_tpr <= at_fpr:
        raise InputError(
            f"--max-tpr ({max_tpr:g}) must be above --at-fpr ({at_fpr:g}), which is the TPR of "
            "random guessing; raise --max-tpr or lower --at-fpr",
            "invalid_limit",
        )
    requested = Limit(max_tpr, at_fpr)
    reader = create("corpus", {"path": path, "format": layout})
    with show_progress():
        split, notes = write_holdout(reader, output, requested, seed, clips, speakers)
    for note in notes:
        print_line(note, "yellow", error=True)
    train = output / split["members"]["list"]
    held_out = output / split["nonmembers"]["list"]
    print_line(f"Train on {train}: {split['members']['clips']:,} clips.", "bold")
    print_line(
        f"Keep {held_out} out of all training and validation: "
        f"{split['nonmembers']['clips']:,} clips."
    )
    if split["whole_speakers"]:
        print_line(f"They include every clip of {pluralize(split['whole_speakers'], 'speaker')}.")
    gate = Limit(**split["gate"]) if split["gate"] else None
    if gate != requested:
        alternative = (
            "The strictest that they can pass is below." if gate else "No gate suits them."
        )
        print_line(
            f"{split['nonmembers']['clips']:,} held-out clips are too few to pass a gate of "
            f"{format_percent(max_tpr)} at {format_percent(at_fpr)} FPR. {alternative}",
            "yellow",
            error=True,
        )
    print_line("After training, audit the model with these lines:")
    print_line(f"  data: {{members: {train}, nonmembers: {held_out}}}")
    if gate:
        print_line(f"  gate: {{max_tpr: {gate.max_tpr:g}, at_fpr: {gate.at_fpr:g}}}")
