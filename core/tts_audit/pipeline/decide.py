"""Runs the trial checks, converts the audit into the decision's plain inputs, and decides."""

from dataclasses import replace

import numpy as np

from tts_audit.api.validity import ValidityIssue
from tts_audit.decision.audit import decide
from tts_audit.decision.inputs import AttackEvidence, AuditEvidence, Limit
from tts_audit.pipeline.checks import CheckResults, TrialCheck, create_checks
from tts_audit.pipeline.coverage import check_failure_rates, get_coverage, get_withheld_fraction
from tts_audit.pipeline.measure.preflight import load_preflight
from tts_audit.pipeline.plan.trials import Trial
from tts_audit.pipeline.state import DecidedAudit, ScoredAudit, TrialScores
from tts_audit.results.schema import UNDEFENDED

NO_CHECKS = ValidityIssue(
    "no_checks",
    "both",
    "No installed plugin checks that the audit is valid. Reinstall tts-audit, and see that "
    "`tts-audit plugins` reports no broken plugin.",
)


def run_checks(audit: ScoredAudit) -> list[CheckResults]:
    """Return the results of every `TrialCheck`, after the issues that the services had."""
    checks = create_checks(TrialCheck)
    issues = {trial: _list_service_issues(audit, trial) for trial in audit.scores}
    if not any(check.tests_sensitivity for check in checks):
        issues = {trial: [NO_CHECKS, *others] for trial, others in issues.items()}
    return [CheckResults(issues), *(check.check_audit(audit) for check in checks)]


def decide_audit(audit: ScoredAudit, check_results: list[CheckResults]) -> DecidedAudit:
    """Return `audit` with the decision on its scores and its `check_results`."""
    plan, gate = audit.plan, audit.plan.config.gate
    adjusted = {t: s for results in check_results for t, s in results.adjusted_scores.items()}
    evidence = {}
    for trial, scores in audit.scores.items():
        issues = [issue for results in check_results for issue in results.issues.get(trial, ())]
        evidence[trial] = AttackEvidence(
            sample=scores.sample,
            threat=trial.attack.threat,
            model=trial.variant.name,
            defense=None if trial.variant.defense == UNDEFENDED else trial.variant.defense,
            coverage=get_coverage(scores.failures, get_withheld_fraction(plan, trial)),
            issues=[*dict.fromkeys(issues), *check_failure_rates(trial.attack, scores.failures)],
            adjusted=adjusted.get(trial),
        )
    decision = decide(
        AuditEvidence(
            attacks=list(evidence.values()),
            is_randomized=plan.cohorts.audited.is_randomized,
            is_claim=plan.kind == "claim",
            gate=Limit(gate.max_tpr, gate.at_fpr) if gate else None,
            ships=gate.ships if gate else "weights",
            alpha=plan.alpha,
            candidate_count=(gate and gate.candidates) or 1,
        )
    )
    controls = [control for results in check_results for control in results.controls]
    return DecidedAudit(**vars(audit), controls=controls, evidence=evidence, decision=decision)


def attach_unit_ids(scores: TrialScores, unit_ids: dict[str, int]) -> TrialScores:
    """Return `scores` with one unit id for the related recordings of each speaker."""
    if scores.sample.is_speaker_level or not unit_ids:
        return scores
    indices: dict[tuple, int] = {}
    digests = (row.clips[0].stats.digest for row in scores.rows)
    keys = zip(scores.sample.speakers, (unit_ids.get(d, d) for d in digests), strict=True)
    row_units = np.array([indices.setdefault(key, len(indices)) for key in keys], np.intp)
    return replace(scores, sample=replace(scores.sample, unit_ids=row_units))


def _list_service_issues(audit: ScoredAudit, trial: Trial) -> list[ValidityIssue]:
    """Return the issues from the preflights and the drift checks of the models of `trial`."""
    session, issues = audit.session, []
    for role in [trial.audited.role, *trial.list_other_roles()]:
        model = session.models[role]
        issues += load_preflight(session.store, model)[1]
        if drift_issue := session.drift_issues.get(model.backend):
            issues.append(drift_issue)
    return issues
