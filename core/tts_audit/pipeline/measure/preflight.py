"""Runs a service's preflight, and caches its outcome for the runs that send no query."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

from tts_audit.api.errors import Unusable
from tts_audit.api.validity import ValidityIssue
from tts_audit.pipeline.measure.models import Model
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.work_items import WorkItem
from tts_audit.runtime import model_cache
from tts_audit.runtime.store import Store

PROMPT_COUNT = 4
FORMAT_1_FAILURE_SUFFIX = "This audit may mean nothing."
"""Up to version 0.2.0 an entry had only notes, and this ending marked a failed preflight."""


def run_preflight(session: Session, items: Sequence[WorkItem[Model]]) -> None:
    """Run the preflight of the service of `items` once, on prompts of distinct speakers."""
    model = items[0].model
    if model.instance_key in session.preflighted:
        return
    one_per_speaker = {item.clips[0].record.speaker: item for item in items}
    prompts = []
    for item in dict.fromkeys([*one_per_speaker.values(), *items]):
        with suppress(Unusable):
            prompts.append(model.build_prompt(session.seed_query(item.source), item.clips[0]))
        if len(prompts) == PROMPT_COUNT:
            break
    synthesizer = model_cache.get_or_load_model(model.backend, model.instance_key)
    outputs = synthesizer.preflight(prompts) if prompts else []
    entry = {
        "notes": [output if isinstance(output, str) else output.message for output in outputs],
        "issues": [asdict(output) for output in outputs if isinstance(output, ValidityIssue)],
    }
    session.store.put("preflights", model.instance_key, entry)
    session.preflighted.add(model.instance_key)


def load_preflight(store: Store, model: Model) -> tuple[list[str], list[ValidityIssue]]:
    """Return the notes and the issues of the last preflight of `model`."""
    entry = store.get("preflights", model.instance_key) or {"notes": []}
    notes = entry["notes"]
    if "issues" in entry:
        return notes, [ValidityIssue(**issue) for issue in entry["issues"]]
    failures = (note for note in notes if note.endswith(FORMAT_1_FAILURE_SUFFIX))
    return notes, [ValidityIssue("preflight_failed", "both", note) for note in failures]
