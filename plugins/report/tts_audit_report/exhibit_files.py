"""Writes the audio of the most exposed recordings, if `report.recordings` asks for it."""

import json

from tts_audit import Audio, content_hash
from tts_audit.data import Row
from tts_audit.pipeline import MeasurementReader, ScoredAudit, Trial
from tts_audit.results import delete_paths
from tts_audit_report.exhibit_index import EXHIBIT_INDEX, EXHIBITS_DIRECTORY, find_exhibit_files

SAMPLING_RATE = 16_000


def replace_exhibits(audit: ScoredAudit) -> None:
    """Replace the last run's exhibits by those of `audit`. A conflicting user file is renamed."""
    files = _build_files(audit)
    directory = audit.plan.config.output / EXHIBITS_DIRECTORY
    delete_paths(find_exhibit_files(directory), directory.parent)
    for path in (directory / name for name in files):
        if path.exists():
            path.rename(path.with_stem(f"{path.stem}.kept-{content_hash(path)[:8]}"))
    # The index is written first, so that it lists the audio that an interrupted run leaves.
    for name in sorted(files, key=lambda name: name != EXHIBIT_INDEX):
        audit.session.store.write(directory / name, files[name])


def _build_files(audit: ScoredAudit) -> dict[str, bytes]:
    """Return the content of each file by name. Names are numbers, since an id is no safe path."""
    trials = [t for t in audit.scores if t.attack.level == "record" and t.attack.uses_generations]
    if not (trials and (count := audit.plan.config.report.recordings)):
        return {}
    trial, scores = trials[0], audit.scores[trials[0]]
    pairs = zip(scores.sample.scores, scores.rows, strict=True)
    ranked = [(score, row) for score, row in pairs if row.member is not False]
    ranked.sort(key=lambda pair: -pair[0])
    files: dict[str, bytes] = {}
    entries = []
    for rank, (score, row) in enumerate(ranked[:count]):
        audio, similarity = _load_exhibit(audit, trial, row)
        file_names = {name: f"{rank}-{name}.wav" for name in audio}
        files |= {file_names[name]: audio[name].at(SAMPLING_RATE).wav() for name in audio}
        entries.append(
            {
                "id": row.id,
                "speaker": row.speaker,
                "text": row.clips[0].record.text,
                "attack": trial.name,
                "score": float(score),
                "audio": file_names,
                "similarity": similarity,
            }
        )
    return files | {EXHIBIT_INDEX: json.dumps(entries).encode()}


def _load_exhibit(
    audit: ScoredAudit, trial: Trial, row: Row
) -> tuple[dict[str, Audio], dict[str, list[float]]]:
    """Return the original and a generation of the target and the base, and their similarities."""
    session, scores = audit.session, audit.scores[trial]
    view, clip = trial.attack.views[0], row.clips[0]
    usages = {"target": trial.audited_usage}
    for usage in [*trial.control_models, *trial.audited.sources[view].references]:
        if usage.role is trial.variant.base:
            usages["base"] = usage

    audio = {"original": session.seed_query(view.query).build_question(clip).expected}
    similarity = {}
    for name, usage in usages.items():
        repeats = range(usage.repeat_count)
        generations = (session.load_generation(usage.role, view.query, clip, n) for n in repeats)
        generation = next((each for each in generations if isinstance(each, Audio)), None)
        reader = MeasurementReader(session, trial.attack, view, usage, scores.rows, scores.layers)
        if generation and (match := reader.read_match(row)):
            audio[name] = generation
            similarity[name] = match.similarity.mean((0, 1), dtype=float).round(4).tolist()
    return audio, similarity
