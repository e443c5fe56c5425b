"""Sets the number of generations from how much they vary with the seed. It reads no label."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from tts_audit.api.attack import Evidence, Floats, View
from tts_audit.pipeline.plan import Plan
from tts_audit.pipeline.plan.roles import RoleUsage
from tts_audit.pipeline.plan.trials import Trial, TrialSplit

MAX_SEED_VARIANCE_RATIO = 0.05
"""The variance that seeds may leave in a row's mean, relative to the variance between rows."""
MAX_BUDGET_FRACTION = 0.9
"""The rest of an endpoint's queries is left for retries, the preflight and the checks."""


def get_repeat_limits(plan: Plan) -> dict[Trial, int]:
    """Return the maximum repeat count of each trial that can get more than its `repeats`."""
    trials = [
        trial
        for trial in plan.trials
        if trial.attack.max_repeats and trial.attack.uses_generations
        if trial.attack.level == "record" and not trial.audited.role.origin.ignores_seeds
    ]
    spare_count = _count_spare_repeats(plan, trials)
    limits = {
        trial: int(min(trial.attack.max_repeats or 0, trial.attack.repeats + spare_count))
        for trial in trials
    }
    return {trial: limit for trial, limit in limits.items() if limit > trial.attack.repeats}


def count_required_repeats(similarities: Iterable[Floats]) -> float:
    """Return how many generations make a row's mean similarity reliable. It may be infinite.

    `similarities` has each row's mean similarity for each of its generations so far.
    """
    rows = [row for row in similarities if len(row) > 1]
    seed_variances = np.array([row.var(ddof=1) for row in rows])
    if len(rows) < 2 or not seed_variances.any():
        return 1
    sampling_variance = np.mean(seed_variances / [len(row) for row in rows])
    row_variance = np.var([row.mean() for row in rows], ddof=1) - sampling_variance
    if row_variance <= 0:
        return math.inf
    return math.ceil(seed_variances.mean() / (MAX_SEED_VARIANCE_RATIO * row_variance))


def set_repeat_counts(plan: Plan, repeat_counts: Mapping[Trial, int]) -> Plan:
    """Return `plan` with `repeat_counts` for the audited models and their shadows.

    The models that only calibrate keep their counts.
    """

    def update_trial(trial: Trial) -> Trial:
        count = max(repeat_counts.get(trial, 0), trial.attack.repeats)
        if count == trial.attack.repeats:
            return trial
        shadow = trial.shadow and _set_split_repeats(trial.shadow, count)
        return replace(trial, audited=_set_split_repeats(trial.audited, count), shadow=shadow)

    return plan.map_trials(update_trial)


def _set_split_repeats(split: TrialSplit, repeat_count: int) -> TrialSplit:
    def update_models(models: Evidence[RoleUsage]) -> Evidence[RoleUsage]:
        return replace(models, audited=split.role.use(repeat_count))

    sources = {
        source: update_models(models) if isinstance(source, View) else models
        for source, models in split.sources.items()
    }
    return replace(split, sources=sources)


def _count_spare_repeats(plan: Plan, trials: list[Trial]) -> float:
    """Return how many further generations of each row of `trials` fit the query budget."""
    budget = min(backend.query_budget for backend in plan.config.audited)
    if not trials or budget == math.inf:
        return math.inf
    audited_roles = {variant.audited for variant in plan.variants}
    items = [item for item in plan.generation_items if item.model in audited_roles]
    query_count = sum(len(item.repeats) for item in items)
    return (MAX_BUDGET_FRACTION * budget - query_count) // len(items)
