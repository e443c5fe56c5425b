"""Combines the attacks' checks into the status of a gate."""

from collections.abc import Mapping, Sequence

from tts_audit.decision.inputs import AttackEvidence, AuditEvidence, Limit
from tts_audit.decision.leak import LeakTest
from tts_audit.decision.limit import check_limit, is_skipped
from tts_audit.decision.outputs import GateDecision, LimitCheck
from tts_audit.decision.verdicts import GateStatus
from tts_audit.statistics.labeled_scores import ALPHA


def decide_gate(
    evidence: AuditEvidence, limit: Limit, tests: Mapping[AttackEvidence, LeakTest]
) -> GateDecision:
    """Return the status of the undefended models together, and of each model on its own."""

    def check_attacks(attacks: Sequence[AttackEvidence], pass_alpha: float) -> list[LimitCheck]:
        """Return the checks of `attacks`. Any can fail the gate, so they share alpha."""
        gated_count = sum(not is_skipped(attack.sample, limit) for attack in attacks)
        fail_alpha, checks = evidence.alpha / max(gated_count, 1), []
        for attack in attacks:
            test = tests.get(attack)
            check = check_limit(attack, test, limit, fail_alpha, pass_alpha)
            checks.append(check)
            if check.status == "skipped" and test and test.is_leak:
                checks.append(LimitCheck(attack, "inconclusive", "unbounded_leak"))
        return checks

    gated_attacks = [
        attack for attack in evidence.attacks if attack.threat in ("endpoint", evidence.ships)
    ]
    undefended_attacks = [attack for attack in gated_attacks if not attack.defense]
    checks = check_attacks(undefended_attacks, ALPHA / evidence.candidate_count)
    status = _combine_statuses(checks)

    models = list(dict.fromkeys(attack.model for attack in evidence.attacks))
    undefended = {attack.model for attack in evidence.attacks if not attack.defense}
    model_statuses = {}
    for model in models:
        if model in undefended and (status == "pass" or len(undefended) == 1):
            model_statuses[model] = status
        else:
            attacks = [attack for attack in gated_attacks if attack.model == model]
            model_checks = check_attacks(
                attacks, ALPHA / max(len(models), evidence.candidate_count)
            )
            model_statuses[model] = _combine_statuses(model_checks)
    return GateDecision(status, checks, model_statuses)


def _combine_statuses(checks: Sequence[LimitCheck]) -> GateStatus:
    statuses = {check.status for check in checks} - {"skipped"}
    if "fail" in statuses:
        return "fail"
    return "pass" if statuses == {"pass"} else "inconclusive"
