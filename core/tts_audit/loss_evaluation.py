"""Scores, checks and decides losses that the caller has computed, as an audit would."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from tts_audit.api.attack import Evidence, Rows
from tts_audit.api.errors import InputError
from tts_audit.api.registry import get_registry
from tts_audit.api.validation import format_validation_errors
from tts_audit.config.attack import Attack
from tts_audit.config.schema import Gate
from tts_audit.data.cohort import GROUP_NAMES
from tts_audit.data.loss_rows import LossRow, read_loss_rows
from tts_audit.decision.audit import decide
from tts_audit.decision.inputs import AttackEvidence, AuditEvidence, Limit
from tts_audit.pipeline.checks import ScoredLosses, TrialCheck, create_checks
from tts_audit.pipeline.coverage import check_failure_rates, get_coverage
from tts_audit.pipeline.decide import NO_CHECKS
from tts_audit.pipeline.score import score_without_shadow
from tts_audit.pipeline.score.cross_fitting import assign_cross_fitting_folds, build_row_speakers
from tts_audit.pipeline.write_results.metrics import build_figures, build_gate_check
from tts_audit.results.schema import UNDEFENDED, Failures
from tts_audit.statistics.labeled_scores import ALPHA, LabeledScores, encode_speakers


def evaluate_losses(
    member_losses: Iterable[Any],
    nonmember_losses: Iterable[Any],
    *,
    member_base_losses: Iterable[Any] | None = None,
    nonmember_base_losses: Iterable[Any] | None = None,
    member_speakers: Iterable[object] | None = None,
    nonmember_speakers: Iterable[object] | None = None,
    member_durations: Iterable[float] | None = None,
    nonmember_durations: Iterable[float] | None = None,
    randomized: bool = False,
    gate: Mapping[str, float] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """Return the record-level result of the loss attack, with the keys of one of `results`.

    Each argument has one item for each clip. A loss is a float, an array by frame, or a dict of
    those. The base model's losses, the speakers and the durations are optional, each for both
    groups. `randomized` says that the groups are a random split of one list, as from `holdout`.

    With `gate`, a mapping of `max_tpr` and `at_fpr`, the key `gate` has this attack's check.
    """
    rows = read_loss_rows(
        losses=(member_losses, nonmember_losses),
        base_losses=(member_base_losses, nonmember_base_losses),
        speakers=(member_speakers, nonmember_speakers),
        durations=(member_durations, nonmember_durations),
    )
    limit = None if gate is None else _read_limit(gate)
    weights_attacks = get_registry().get_defaults()["weights_attacks"]
    attacks = (Attack.model_validate(settings) for settings in weights_attacks.values())
    attack = next(attack for attack in attacks if not attack.uses_generations)

    usable_rows = [row for row in rows if row.is_finite]
    scored, method = _score_rows(attack, usable_rows, randomized, seed)
    failures = _count_failures(rows)
    evidence = _run_checks(scored)
    issues = [*evidence.issues, *check_failure_rates(attack, failures)]
    evidence = replace(evidence, coverage=get_coverage(failures), issues=issues)
    decision = decide(AuditEvidence([evidence], is_randomized=randomized, gate=limit))

    has_speakers = member_speakers is not None
    gate_check = decision.gate and build_gate_check(attack.probe.name, decision.gate.checks[0])
    return {
        "attack": attack.probe.name,
        "defense": UNDEFENDED,
        "level": attack.level,
        "threat": attack.threat,
        "method": method,
        **build_figures(evidence, decision.attacks[evidence], has_speakers, False, ALPHA),
        "failures": failures,
        "gate": gate_check,
    }


def _read_limit(gate: Mapping[str, float]) -> Limit:
    try:
        options = Gate.model_validate(gate)
    except ValidationError as error:
        raise InputError(format_validation_errors(error, "gate"), "invalid_config") from None
    return Limit(options.max_tpr, options.at_fpr)


def _score_rows(
    attack: Attack, rows: list[LossRow], is_randomized: bool, seed: int
) -> tuple[ScoredLosses, str]:
    """Return the scores of `rows` from the scorer of `attack`, and its description of them."""
    has_base = rows[0].base_losses is not None
    evidence = []
    for row in rows:
        references = [row.base_losses] if row.base_losses else []
        evidence.append(Evidence(row.losses, references, base=row.base_losses))
    sample = LabeledScores(
        np.array([item.raw_score for item in evidence]),
        np.array([row.is_member for row in rows]),
        encode_speakers([row.speaker for row in rows]),
        seed=seed,
    )
    features = np.log([[row.duration] for row in rows])

    # The rows arrive group by group, so their order would reveal the labels to the scorer.
    order = np.random.default_rng(seed).permutation(len(rows))
    shuffled = replace(sample, member=sample.member[order], speakers=sample.speakers[order])
    summaries = [attack.scorer.summarise([evidence[index]]) for index in order]
    folds = assign_cross_fitting_folds(shuffled)
    labels, speakers = np.full(len(rows), np.nan), build_row_speakers(shuffled)
    unlabeled = Rows(summaries, features[order], folds, labels, speakers=speakers)
    scores = score_without_shadow(attack.scorer, unlabeled, shuffled, has_base)

    base_scores = None
    if has_base:
        base_scores = np.array([Evidence(row.base_losses, ()).raw_score for row in rows])
    scored_sample = replace(sample, scores=scores.audited[order.argsort()])
    scored = ScoredLosses(scored_sample, sample.scores, base_scores, features, is_randomized)
    return scored, scores.method


def _count_failures(rows: list[LossRow]) -> dict[str, Failures]:
    failures: dict[str, Failures] = {}
    for is_member in (True, False):
        group = [row for row in rows if row.is_member is is_member]
        lost_count = sum(not row.is_finite for row in group)
        failures[GROUP_NAMES[is_member]] = {
            "rows": len(group),
            "lost_rows": lost_count,
            "generations": len(group),
            "failed_generations": {"not finite": lost_count} if lost_count else {},
        }
    return failures


def _run_checks(scored: ScoredLosses) -> AttackEvidence:
    """Return the evidence for the decision, with the results of each `TrialCheck`."""
    checks = create_checks(TrialCheck)
    issues = [] if any(check.tests_sensitivity for check in checks) else [NO_CHECKS]
    adjusted = None
    for check in checks:
        results = check.check_losses(scored)
        issues += results.issues.get(scored, ())
        adjusted = results.adjusted_scores.get(scored, adjusted)
    return AttackEvidence(scored.sample, "weights", issues=issues, adjusted=adjusted)
