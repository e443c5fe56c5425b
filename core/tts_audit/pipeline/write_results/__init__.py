"""Builds results.json and scores.csv, and writes them and every reporter's file."""

from collections.abc import Mapping
from typing import Any

from tts_audit.config.target import infer_step
from tts_audit.pipeline.plan.variants import ModelVariant
from tts_audit.pipeline.reporters import create_reporters
from tts_audit.pipeline.state import DecidedAudit
from tts_audit.pipeline.write_results.metrics import (
    build_gate_result,
    build_result,
    build_score_lines,
)
from tts_audit.pipeline.write_results.provenance import build_provenance
from tts_audit.pipeline.write_results.redaction import redact_results
from tts_audit.results.loader import Audit, load
from tts_audit.results.output_directory import write_results
from tts_audit.results.schema import FORMAT, ModelResult, Results, Summary
from tts_audit.training.finetune_jobs import FinetuneSpec

Quality = Mapping[ModelVariant, dict[str, Any]]


def write_output(audit: DecidedAudit, quality: Quality, start_time: float) -> Audit:
    """Write the output directory of `audit`, and return it as loaded from there."""
    plan, store, reporters = audit.plan, audit.session.store, create_reporters()
    trials = [trial for trial in plan.trials if not trial.parent]
    results: Results = {
        "format": FORMAT,
        "kind": plan.kind,
        "summary": _build_plain_summary(audit),
        "results": [build_result(audit, trial) for trial in trials],
        "skipped": plan.skipped,
        "models": [_build_model_result(audit, variant, quality) for variant in plan.variants],
        "controls": audit.controls,
        "gate": build_gate_result(audit),
        "left_out": {group: dict(counts) for group, counts in plan.groups.left_out.items()},
        "notes": [*plan.groups.notes, *plan.cohorts.notes],
        "provenance": build_provenance(audit, start_time),
    }
    for reporter in reporters:
        reporter.annotate(results, audit)
    scores = [line for trial in trials for line in build_score_lines(audit, trial)]
    results, scores = redact_results(results, scores, plan.groups.all_clips, store)
    write_results(store, results, scores, [reporter.file_name for reporter in reporters])

    stored = load(plan.config.output)
    for reporter in reporters:
        reporter.write_private_files(audit)
        store.write(stored.directory / reporter.file_name, reporter.render(stored).encode())
    return stored


def _build_plain_summary(audit: DecidedAudit) -> Summary:
    """Return the verdict with no explanation. A reporter's `annotate` adds that."""
    verdict = audit.decision.verdict
    issues = (issue for attack in audit.decision.attacks.values() for issue in attack.issues)
    return {
        "verdict": verdict,
        "headline": f"Verdict: {verdict}.",
        "certainty": "",
        "evidence": [],
        "warnings": list(dict.fromkeys(issue.message for issue in issues)),
        "limits": [],
        "next_steps": [],
    }


def _build_model_result(
    audit: DecidedAudit, variant: ModelVariant, quality: Quality
) -> ModelResult:
    source, backend = variant.audited.source, audit.session.models[variant.audited].backend
    if isinstance(source, FinetuneSpec):
        training = audit.checkpoints[source].facts
    else:
        step = backend.get_training_step()
        step = infer_step(backend, variant.sweep) if step is None else step
        training = {} if step is None else {"steps": step}
    gate = audit.decision.gate
    return {
        "name": variant.name,
        "defense": variant.defense,
        "sweep": variant.sweep,
        "gate": gate.model_statuses[variant.name] if gate else None,
        "backend": backend.to_config(),
        "hash": audit.session.get_fingerprint(backend),
        "defense_sweep": variant.stack.sweep,
        "stack": [defense.to_config() for defense in variant.stack.value],
        "training": training,
        "quality": quality.get(variant),
    }
