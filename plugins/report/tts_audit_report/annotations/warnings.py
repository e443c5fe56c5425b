"""The warnings that are shown with the verdict."""

from collections.abc import Iterator

from tts_audit.decision import Decision, Limit
from tts_audit.pipeline import DecidedAudit, load_preflight
from tts_audit.results import UNDEFENDED, Result, format_percent
from tts_audit_report.annotations.gate import describe_check

UNEXPLAINED_REASONS = ("too_few_speakers", "outlying_members")
"""The reasons for an inconclusive result that its figures do not show."""


def list_warnings(audit: DecidedAudit, results: list[Result]) -> list[str]:
    """Return the distinct warnings about the undefended models of `audit`."""
    plan, decision = audit.plan, audit.decision
    warnings = [*_iter_model_caveats(audit), *list_issue_messages(decision)]
    if decision.verdict != "leak" and not decision.gate:  # A gate prints its own reasons.
        for attack, outcome in decision.attacks.items():
            if not attack.defense and outcome.check and outcome.check.reason in UNEXPLAINED_REASONS:
                warnings.append(describe_check(outcome.check, Limit()))
    for result in results:
        # Few audits have the 100 untrained speakers that a TPR needs, so it gets no warning.
        has_relevant_notes = result["level"] == "record" or plan.kind == "claim"
        if result["defense"] == UNDEFENDED and has_relevant_notes:
            warnings += result["notes"]
    warnings += [
        f"The {entry['level']} level was skipped. {entry['reason']}" for entry in plan.skipped
    ]
    if plan.row_fraction < 1:
        warnings.append(
            f"A random {format_percent(plan.row_fraction)} of the recordings failed the gate, so "
            "the rest were not scored or ranked. To score them all, add `stop_early: false` to the "
            "gate."
        )
    return list(dict.fromkeys([*warnings, *_iter_control_warnings(audit)]))


def list_issue_messages(decision: Decision) -> list[str]:
    """Return the messages of the validity issues that affected an undefended model."""
    outcomes = [outcome for attack, outcome in decision.attacks.items() if not attack.defense]
    gate_checks = decision.gate.checks if decision.gate else []
    issues = [issue for outcome in outcomes for issue in outcome.issues]
    issues += [issue for check in gate_checks for issue in check.issues]
    return [issue.message for issue in issues]


def _iter_model_caveats(audit: DecidedAudit) -> Iterator[str]:
    for point in audit.plan.config.target:
        yield from point.warnings
    for model in audit.session.models.values():
        if caveat := model.backend.describe().get("caveat"):
            yield caveat
        preflight_notes, _ = load_preflight(audit.session.store, model)
        yield from preflight_notes
    for spec, checkpoint in audit.checkpoints.items():
        if rejected_count := len(spec.clips) - len(checkpoint.trained):
            yield f"The trainer refused {rejected_count} of the {spec.role}'s records."
        if warmup_steps := checkpoint.facts.get("warmup_steps"):
            yield (
                f"Training ended within its {warmup_steps:,} warm-up steps, so the model may have "
                "learnt little. Set `finetune.warmup_steps` to what you will really use."
            )


def _iter_control_warnings(audit: DecidedAudit) -> Iterator[str]:
    failed = (control["name"] for control in audit.controls if control["status"] == "failed")
    names = " and the ".join(dict.fromkeys(failed))
    if not audit.plan.config.controls:
        yield "The controls were switched off, so the groups may differ in other ways."
    elif names and audit.plan.cohorts.audited.is_randomized:
        yield (
            f"The {names} control told the groups apart without the audited model. They were "
            "drawn at random, so that is chance, and changes nothing."
        )
    elif names and not list_issue_messages(audit.decision):
        yield (
            f"The {names} control tells the groups apart, so they differ in more than "
            "training. The verdict allows for that. The adjusted figures are the cautious ones."
        )
