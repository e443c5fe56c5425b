"""Decides a claim: whether the model was trained on the suspects."""

from dataclasses import replace

from tts_audit.decision.inputs import AttackEvidence, AuditEvidence
from tts_audit.decision.leak import confirm_findings, select_issues
from tts_audit.decision.outputs import AttackDecision, Decision
from tts_audit.statistics import hypothesis_tests

MAX_STRONG_P_VALUE = 0.005


def decide_claim(evidence: AuditEvidence) -> Decision:
    """Return the verdict of the primary attack. Unless it is "used", nothing is flagged."""
    decisions = {attack: _decide_attack(attack) for attack in evidence.attacks}
    candidates = [
        attack
        for attack in evidence.attacks
        if attack.sample.has_both_groups and not attack.defense
    ]
    if not candidates:
        return Decision("inconclusive", "", decisions)
    primary = min(candidates, key=_get_priority)
    decision = decisions[primary] = replace(decisions[primary], is_primary=True)
    if decision.verdict != "used":
        return Decision(
            "inconclusive",
            "",
            {attack: _make_inconclusive(item) for attack, item in decisions.items()},
        )
    is_strong = (decision.p_value or 1) <= MAX_STRONG_P_VALUE
    return Decision("used", "strong" if is_strong else "weak", decisions)


def _decide_attack(attack: AttackEvidence) -> AttackDecision:
    if not attack.sample.has_both_groups:
        return AttackDecision("inconclusive", attack.issues)
    raw_findings = hypothesis_tests.run_membership_test(attack.sample, is_claim=True)
    findings = confirm_findings(raw_findings, attack, is_claim=True)
    assert findings.set_test
    p_value = max(findings.set_test["p_value"], findings.adjusted_p or 0)
    issues = select_issues(attack, is_suggestive=raw_findings.is_set_significant)
    if findings.is_set_significant and all(issue.blocks == "clean" for issue in issues):
        return AttackDecision("used", (), findings, p_value)
    return AttackDecision("inconclusive", issues, findings.clear_flags(), p_value)


def _get_priority(attack: AttackEvidence) -> tuple[bool, bool, float, bool]:
    """Return a sort key from the design alone, so that more attacks don't raise the FPR.

    A test that can be significant comes first, and then one within a speaker.
    """
    design = hypothesis_tests.select_design(attack.sample.merge_units())
    is_underpowered = not hypothesis_tests.is_significant(design.smallest_p)
    return (
        is_underpowered,
        design.is_between_speakers,
        design.smallest_p,
        not attack.sample.is_speaker_level,
    )


def _make_inconclusive(decision: AttackDecision) -> AttackDecision:
    findings = decision.findings and decision.findings.clear_flags()
    return replace(decision, verdict="inconclusive", findings=findings)
