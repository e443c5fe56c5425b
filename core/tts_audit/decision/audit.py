"""Combines the attacks' decisions into the verdict of an audit."""

from collections import Counter
from collections.abc import Mapping

from tts_audit.api.probe import Threat
from tts_audit.decision.claim import decide_claim
from tts_audit.decision.gate import decide_gate
from tts_audit.decision.inputs import AttackEvidence, AuditEvidence, Limit
from tts_audit.decision.leak import LeakTest, run_leak_test
from tts_audit.decision.limit import check_limit
from tts_audit.decision.outputs import AttackDecision, Decision, Qualifier
from tts_audit.decision.verdicts import GateStatus, Verdict, combine_verdicts
from tts_audit.statistics.labeled_scores import ALPHA


def decide(evidence: AuditEvidence) -> Decision:
    """Return the verdict of each attack, the gate's status and the overall verdict."""
    if evidence.is_claim:
        return decide_claim(evidence)

    attack_counts = Counter(attack.defense for attack in evidence.attacks)
    tests = {
        attack: run_leak_test(
            attack, evidence.is_randomized, attack_counts[attack.defense], evidence.alpha
        )
        for attack in evidence.attacks
        if attack.sample.has_both_groups
    }
    decisions = {
        attack: _decide_attack(attack, tests.get(attack), evidence.alpha)
        for attack in evidence.attacks
    }
    threat_verdicts = _combine_by_threat(decisions)
    if not evidence.gate:
        return Decision(combine_verdicts(threat_verdicts.values()), "", decisions, threat_verdicts)
    gate = decide_gate(evidence, evidence.gate, tests)
    verdict, qualifier = _apply_gate(threat_verdicts, gate.status, evidence.ships)
    return Decision(verdict, qualifier, decisions, threat_verdicts, gate)


def _decide_attack(attack: AttackEvidence, test: LeakTest | None, alpha: float) -> AttackDecision:
    if test is None:
        return AttackDecision("inconclusive", attack.issues)
    if test.is_leak:
        return AttackDecision("leak", (), test.findings, test.p_value)
    check = check_limit(attack, test, Limit(), alpha, ALPHA)
    verdict: Verdict = "no leak found" if check.status == "pass" else "inconclusive"
    return AttackDecision(verdict, test.issues, test.findings.clear_flags(), test.p_value, check)


def _combine_by_threat(decisions: Mapping[AttackEvidence, AttackDecision]) -> dict[Threat, Verdict]:
    """Return the verdict of the undefended attacks in `decisions`, for each threat.

    A level that is skipped for its size can show a leak, but a clean result doesn't need it.
    """
    verdicts: dict[Threat, list[Verdict]] = {}
    for attack, decision in decisions.items():
        if not attack.defense:
            was_skipped = decision.check is not None and decision.check.status == "skipped"
            verdicts.setdefault(attack.threat, []).extend([] if was_skipped else [decision.verdict])
    return {threat: combine_verdicts(values) for threat, values in verdicts.items()}


def _apply_gate(
    threat_verdicts: Mapping[Threat, Verdict], status: GateStatus, ships: Threat
) -> tuple[Verdict, Qualifier]:
    """Return the overall verdict under a gate, which asks how large a leak is."""
    if status == "fail":
        return "leak", ""
    if ships == "endpoint" and threat_verdicts.get("weights") == "leak":
        return "leak", "weights_only" if status == "pass" else "weights_and_maybe_endpoint"
    if "leak" in threat_verdicts.values():
        return "leak", "under_limit" if status == "pass" else "maybe_over_limit"
    return ("no leak found", "under_limit") if status == "pass" else ("inconclusive", "")
