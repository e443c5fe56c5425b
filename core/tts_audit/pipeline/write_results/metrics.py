"""Each trial's entry in results.json and its lines in scores.csv, and the gate's entry."""

import numpy as np

from tts_audit.decision.inputs import AttackEvidence
from tts_audit.decision.outputs import AttackDecision, LimitCheck
from tts_audit.pipeline.plan.trials import Trial
from tts_audit.pipeline.state import DecidedAudit
from tts_audit.results.schema import (
    Adjusted,
    Figures,
    GateCheck,
    GateResult,
    MixedDraws,
    Result,
    ScoreLine,
)
from tts_audit.statistics.epsilon import compute_epsilon_bound
from tts_audit.statistics.figures import Epsilon, Rates
from tts_audit.statistics.labeled_scores import LabeledScores
from tts_audit.statistics.power import describe_power_limits
from tts_audit.statistics.rates import (
    LOW_FPR,
    compute_held_out_accuracy,
    compute_rates,
    find_best_threshold,
)
from tts_audit.statistics.roc import CURVE_FPRS, Roc


def build_result(audit: DecidedAudit, trial: Trial) -> Result:
    """Return the entry of `trial` in `results`."""
    plan, scores, attack = audit.plan, audit.scores[trial], trial.attack
    has_speakers = all(row.speaker for row in scores.rows)
    figures = build_figures(
        audit.evidence[trial],
        audit.get_decision(trial),
        has_speakers,
        plan.kind == "claim",
        plan.alpha,
    )
    return {
        "attack": trial.name,
        "defense": trial.variant.defense,
        "level": attack.level,
        "threat": attack.threat,
        "regurgitation": attack.threat == "endpoint" and attack.query.needs_other,
        "sweep": trial.sweep,
        "chain": attack.dump_chain() | {"layers": scores.layers and list(scores.layers)},
        "method": scores.method,
        **figures,
        "mixed_draws": _build_mixed_draws(audit, trial),
        "slices": [],
        "epsilon": _compute_epsilon(audit, trial) if figures["roc"] else None,
        "failures": dict(scores.failures),
    }


def build_figures(
    evidence: AttackEvidence,
    decision: AttackDecision,
    has_speakers: bool,
    is_claim: bool,
    alpha: float,
) -> Figures:
    """Return the verdict and figures of one attack. Every interval has the error rate `alpha`."""
    sample, findings = evidence.sample, decision.findings
    has_rates = sample.has_both_groups and not is_claim
    roc = Roc(sample, [*CURVE_FPRS.tolist(), LOW_FPR]) if has_rates else None
    accuracy, accuracy_interval = compute_held_out_accuracy(sample, alpha) if roc else (None, None)
    seen = sample.where(np.isin(sample.speakers, sample.speakers[sample.member]))
    has_seen_rates = roc and has_speakers and seen.has_both_groups
    adjusted: Adjusted | None = None
    if evidence.adjusted and findings:
        rates = _compute_labeled_rates(evidence.adjusted.sample, is_claim, alpha)
        adjusted = {**rates, "p_value": findings.adjusted_p}
    return {
        "verdict": decision.verdict,
        "p_value": decision.p_value,
        "decides": decision.is_primary,
        **_compute_labeled_rates(sample, is_claim, alpha, roc),
        "resampled": "speakers" if sample.is_clustered_by_speaker else "recordings",
        "suspects": int(sample.member.sum()) if is_claim else 0,
        "speakers": len(np.unique(sample.speakers)) if has_speakers else 0,
        "acc": accuracy,
        "acc_interval": accuracy_interval,
        "best_threshold_acc": find_best_threshold(sample.scores, sample.member)[1] if roc else None,
        "roc": roc.compute_curve(alpha) if roc else None,
        "adjusted": adjusted,
        "seen_speakers": compute_rates(seen, alpha=alpha) if has_seen_rates else None,
        "flagged": findings.count if findings else 0,
        "smallest_p": findings.smallest_p if findings else 1.0,
        "set_test": findings.set_test if findings else None,
        "void": [issue.message for issue in decision.issues],
        "issues": [issue.code for issue in decision.issues],
        "notes": describe_power_limits(sample, is_claim) if len(sample.scores) else [],
    }


def build_score_lines(audit: DecidedAudit, trial: Trial) -> list[ScoreLine]:
    """Return a line of scores.csv for each scored row of `trial`."""
    scores, decision = audit.scores[trial], audit.get_decision(trial)
    if (findings := decision.findings) is None:
        return []
    is_claim = audit.plan.kind == "claim"
    lines: list[ScoreLine] = []
    for index, row in enumerate(scores.rows):
        is_tested = not decision.issues and (not is_claim or row.member is None)
        finding = "voice" if scores.sample.is_speaker_level else "voice or recording"
        if findings.recording[index] and row.speaker:
            finding = "recording"
        lines.append(
            {
                "attack": trial.name,
                "defense": trial.variant.defense,
                "level": trial.attack.level,
                "id": row.id,
                "speaker": row.speaker or "",
                "member": None if row.member is None else int(row.member),
                "score": float(scores.sample.scores[index]),
                "p_value": float(findings.p_values[index]),
                "flagged": int(findings.flagged[index]) if is_tested else None,
                "finding": finding if is_tested and findings.flagged[index] else "",
            }
        )
    return lines


def build_gate_result(audit: DecidedAudit) -> GateResult | None:
    """Return the `gate` entry. Its checks are the skipped attacks, then those of the decision."""
    gate, decision = audit.plan.config.gate, audit.decision.gate
    if not (gate and decision):
        return None
    checks: list[GateCheck] = [
        {
            "attack": skipped["attack"],
            "level": skipped["level"],
            "status": "skipped",
            "tpr": None,
            "interval": None,
            "note": skipped["reason"],
        }
        for skipped in audit.plan.skipped
    ]
    trials = {evidence: trial for trial, evidence in audit.evidence.items()}
    checks += [build_gate_check(trials[check.attack].name, check) for check in decision.checks]
    return {
        "status": decision.status,
        "max_tpr": gate.max_tpr,
        "at_fpr": gate.at_fpr,
        "ships": gate.ships,
        "candidates": gate.candidates or 1,
        "checks": checks,
    }


def build_gate_check(attack_name: str, check: LimitCheck) -> GateCheck:
    """Return the entry of `check` in the gate's `checks`. A reporter adds its note."""
    bounds = check.bounds
    return {
        "attack": attack_name,
        "level": "speaker" if check.attack.sample.is_speaker_level else "record",
        "status": check.status,
        "reason": check.reason,
        "tpr": bounds.estimate if bounds else None,
        "interval": [bounds.lower, bounds.upper] if bounds else None,
        "note": "",
    }


def _compute_labeled_rates(
    sample: LabeledScores, is_claim: bool, alpha: float, roc: Roc | None = None
) -> Rates:
    """Return the rates of `sample`. A claim has no known members, so it gets only the counts."""
    return compute_rates(sample.where(~sample.member) if is_claim else sample, roc, alpha=alpha)


def _compute_epsilon(audit: DecidedAudit, trial: Trial) -> Epsilon | None:
    plan, scores = audit.plan, audit.scores[trial]
    if not plan.cohorts.audited.is_randomized or audit.get_decision(trial).issues:
        return None
    # Readers take the highest bound, so the results of one defense share the error rate.
    result_count = sum(other.variant.defense == trial.variant.defense for other in plan.trials)
    return compute_epsilon_bound(scores.sample, scores.shadow, plan.alpha / result_count)


def _build_mixed_draws(audit: DecidedAudit, trial: Trial) -> MixedDraws | None:
    mixed = next((other for other in audit.plan.trials if other.parent is trial), None)
    if mixed is None:
        return None
    plan = audit.plan
    rates = _compute_labeled_rates(audit.scores[mixed].sample, plan.kind == "claim", plan.alpha)
    return {**rates, "verdict": audit.get_decision(mixed).verdict}
