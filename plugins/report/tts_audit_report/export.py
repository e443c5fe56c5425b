"""Export of a model, or of its most exposed records, from a finished audit."""

import csv
import io
import shutil
from pathlib import Path

from tts_audit import InputError, TrainableBackend, create
from tts_audit.results import ModelResult, escape_csv_formula, format_scores, read_original_ids
from tts_audit.runtime import make_private_directory
from tts_audit_report.html import exposure
from tts_audit_report.run import Run


def export_model(run: Run, name: str | None, output: Path) -> ModelResult:
    """Save the model `name` of `run` to the directory `output`, and return its results entry.

    The full weights are saved in the upstream project's format. An adapter is merged into its base
    model.
    """
    model = _select_model(run, name)
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise InputError(
            f"--output: {output} holds other files; choose a new or empty directory",
            "output_not_empty",
        )
    changed_message = (
        f"The model {model['name']!r} is no longer as it was audited. Run the audit again."
    )
    try:
        backend = create("backend", model["backend"] or {})
    except InputError as error:
        raise InputError([changed_message, *error.problems], "model_changed") from None
    if not isinstance(backend, TrainableBackend):
        raise InputError(
            f"The backend {backend.name!r} has no weights that can be exported.", "not_exportable"
        )
    if backend.fingerprint() != model["hash"]:
        raise InputError(changed_message, "model_changed")
    trainee = backend.load_for_training()
    try:
        trainee.save(make_private_directory(output))
    except BaseException:
        # Delete the partial output, which could be mistaken for a complete model.
        shutil.rmtree(output, ignore_errors=True)
        raise
    return model


def format_exposed_table(run: Run, by_speaker: bool, max_rows: int) -> str:
    """Return the `max_rows` most exposed recordings, or speakers if `by_speaker`, as CSV.

    Rows are ranked by the strongest attack on the undefended model.
    """
    if not by_speaker:
        rows = exposure.rank_recordings(run, max_rows).rows
        original_ids = read_original_ids(run.directory)
        return format_scores(row | {"id": original_ids.get(row["id"], row["id"])} for row in rows)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["speaker", "voice_score", "recordings", "mean_score", "recordings_flagged"])
    for speaker in exposure.rank_speakers(run, max_rows).rows:
        writer.writerow(
            [
                escape_csv_formula(speaker.name),
                speaker.speaker_score,
                len(speaker.recordings),
                speaker.recording_score,
                speaker.flagged_count,
            ]
        )
    return text.getvalue()


def _select_model(run: Run, name: str | None) -> ModelResult:
    """Return the model `name` of `run`. The default is the gate's choice, or the only model."""
    models = {model["name"]: model for model in run.results["models"]}
    gate = run.results["gate"]
    if not name and gate:
        name = gate.get("choice")
    elif not name and len(models) == 1:
        [name] = models
    if name not in models:
        cause = f"The audit has no model {name!r}" if name else "No model was chosen by a gate"
        raise InputError(f"{cause}. Give `--model` one of: {'; '.join(models)}", "unknown_model")
    return models[name]
