"""Tests whether an attack finds a leak, when the members are known."""

import math
from dataclasses import dataclass, replace

from scipy.special import ndtri

from tts_audit.api.validity import ValidityIssue
from tts_audit.decision.inputs import AttackEvidence
from tts_audit.statistics import hypothesis_tests
from tts_audit.statistics.labeled_scores import LabeledScores
from tts_audit.statistics.randomization import compute_leak_p_value, compute_shift_p_value

MAX_EQUIVALENT_AUC = 0.55
"""The highest AUC at which two groups count as equivalent."""
NULL_AUC = {"endpoint": MAX_EQUIVALENT_AUC, "weights": 0.65}
"""By threat: the AUC that a non-random split can reach by confounding that no control detects."""
NONRANDOM_SPLIT_PENALTY = 2
"""The factor on the p-value of a non-random split, whose labels are only roughly exchangeable."""
INVERSION_ALPHA = 0.005
INVERTED_SCORES_ISSUE = ValidityIssue(
    "inverted_scores",
    "clean",
    "The non-members score clearly higher than the members, so no low score can be trusted. If you "
    "made the lists, most likely `members` and `nonmembers` are swapped.",
)


@dataclass(frozen=True)
class LeakTest:
    """What the scores of one attack show, before they are compared with a limit."""

    p_value: float
    """The larger of the raw and the adjusted scores' p-values, with all corrections."""
    is_leak: bool
    findings: hypothesis_tests.Findings
    issues: list[ValidityIssue]
    """The issues that apply to this outcome."""


def run_leak_test(
    attack: AttackEvidence, is_randomized: bool, attack_count: int, alpha: float
) -> LeakTest:
    """Test the raw and the adjusted scores at level `alpha`, corrected for `attack_count`."""
    correction = attack_count * (1 if is_randomized else NONRANDOM_SPLIT_PENALTY)
    samples = [attack.sample, *([attack.adjusted.sample] if attack.adjusted else [])]
    null_auc = 0.5 if is_randomized else NULL_AUC[attack.threat]
    p_values = []
    for sample in samples:
        p_value = compute_leak_p_value(subtract_null_margin(sample, null_auc), alpha / correction)
        p_values.append(min(p_value * correction, 1.0))

    raw_findings = hypothesis_tests.run_membership_test(attack.sample, is_claim=False)
    issues = select_issues(attack, is_suggestive=p_values[0] <= alpha or raw_findings.count > 0)
    is_explained = any(
        issue.blocks != "clean" or issue.code == "swapped_models" for issue in issues
    )
    if not is_explained and all(_is_inverted(sample, is_randomized) for sample in samples):
        issues = [INVERTED_SCORES_ISSUE, *issues]
    is_leak = max(p_values) <= alpha and all(issue.blocks == "clean" for issue in issues)
    return LeakTest(max(p_values), is_leak, confirm_findings(raw_findings, attack, False), issues)


def select_issues(attack: AttackEvidence, is_suggestive: bool) -> list[ValidityIssue]:
    """Return the attack's issues. One that blocks only a finding applies if `is_suggestive`."""
    return [issue for issue in attack.issues if issue.blocks != "finding" or is_suggestive]


def confirm_findings(
    findings: hypothesis_tests.Findings, attack: AttackEvidence, is_claim: bool
) -> hypothesis_tests.Findings:
    """Return the `findings` that the attack's adjusted scores show too."""
    if not (adjusted := attack.adjusted):
        return findings
    adjusted_findings = hypothesis_tests.run_membership_test(
        subtract_null_margin(adjusted.sample, NULL_AUC[attack.threat]), is_claim
    )
    return findings.confirmed_by(adjusted_findings, adjusted.rows, adjusted.control_failed)


def subtract_null_margin(sample: LabeledScores, auc: float) -> LabeledScores:
    """Subtract `sqrt(2) * ndtri(auc) * std(nonmember_scores)` from the member scores.

    The null hypothesis then allows confounding up to `auc`.
    """
    nonmember_std = sample.scores[~sample.member].std()
    return sample.shift_members(-math.sqrt(2) * ndtri(auc) * nonmember_std)


def _is_inverted(sample: LabeledScores, is_randomized: bool) -> bool:
    """Return whether the non-members score higher, by more than confounding explains."""
    swapped = replace(sample, member=~sample.member).merge_units()
    tested = subtract_null_margin(swapped, 0.5 if is_randomized else MAX_EQUIVALENT_AUC)
    return compute_shift_p_value(tested, INVERSION_ALPHA) <= INVERSION_ALPHA
