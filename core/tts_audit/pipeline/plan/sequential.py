"""Saves queries by interim analyses and extra repeats. No rule here reads a row's label."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tts_audit.api.attack import View
from tts_audit.api.hashing import derive_seed
from tts_audit.data.cohort import Row
from tts_audit.pipeline.plan import Plan
from tts_audit.pipeline.plan.repeats import get_repeat_limits, set_repeat_counts
from tts_audit.pipeline.plan.roles import RoleUsage
from tts_audit.pipeline.plan.trials import Trial
from tts_audit.pipeline.plan.variants import ModelVariant
from tts_audit.statistics.labeled_scores import ALPHA

INTERIM_FRACTIONS, INTERIM_ALPHA = (1 / 16, 1 / 4), 0.005
MIN_INTERIM_GROUP_SIZE = 400
TOP_ROW_FRACTION = 0.2
"""The rows that get `extra_repeats`. At a low FPR, the threshold lies among the highest scores."""


def iter_interim_plans(plan: Plan) -> Iterator[Plan]:
    """Yield plans for growing random fractions of the rows, and last for all. They share alpha.

    Only a gate on one model has interim analyses.
    """
    gate, rows = plan.config.gate, plan.cohorts.audited.records
    fractions = []
    if gate and gate.stop_early and len(plan.variants) == 1:
        group_size = min(sum(row.member is label for row in rows) for label in (True, False))
        min_size = max(MIN_INTERIM_GROUP_SIZE, 4 / gate.at_fpr)
        fractions = [
            fraction for fraction in INTERIM_FRACTIONS if fraction * group_size >= min_size
        ]
    for fraction in fractions:
        yield replace(_subsample_plan(plan, fraction), row_fraction=fraction, alpha=INTERIM_ALPHA)
    yield replace(plan, alpha=ALPHA - len(fractions) * INTERIM_ALPHA) if fractions else plan


def select_screening_trials(plan: Plan) -> dict[ModelVariant, Trial]:
    """Return each variant's first trial with `extra_repeats`, whose scores select the top rows."""
    return {trial.variant: trial for trial in reversed(plan.trials) if count_extra_repeats(trial)}


def count_extra_repeats(trial: Trial) -> int:
    """Return the number of further generations for the top rows of `trial`."""
    attack = trial.attack
    varies_with_seed = attack.uses_generations and not trial.audited.role.origin.ignores_seeds
    return attack.extra_repeats if varies_with_seed and attack.level == "record" else 0


def add_top_row_repeats(plan: Plan, ranked_rows: Mapping[ModelVariant, Sequence[Row]]) -> Plan:
    """Return `plan` with `extra_repeats` for the first rows of each variant's `ranked_rows`."""

    def update_trial(trial: Trial) -> Trial:
        if not (repeat_count := count_extra_repeats(trial)):
            return trial
        rows = ranked_rows[trial.variant]
        top_rows = rows[: int(TOP_ROW_FRACTION * len(rows))]
        extra_repeats = {row.clips[0]: repeat_count for row in top_rows}

        def update_usage(usage: RoleUsage) -> RoleUsage:
            ignores_seeds = usage.role.origin.ignores_seeds
            return usage if ignores_seeds else replace(usage, extra_repeats=extra_repeats)

        sources = {
            source: models.map(update_usage) if isinstance(source, View) else models
            for source, models in trial.audited.sources.items()
        }
        return replace(trial, audited=replace(trial.audited, sources=sources))

    return plan.map_trials(update_trial)


def build_worst_case_plan(plan: Plan) -> Plan:
    """Return `plan` with the most generations that it can get.

    The longest rows are taken to score highest, and other rows for each variant.
    """
    plan = set_repeat_counts(plan, get_repeat_limits(plan))
    rows = sorted(plan.cohorts.audited.records, key=lambda row: -row.clips[0].stats.seconds)
    ranked_rows = {}
    for index, variant in enumerate(select_screening_trials(plan)):
        start = index * int(TOP_ROW_FRACTION * len(rows)) % len(rows)
        ranked_rows[variant] = rows[start:] + rows[:start]
    return add_top_row_repeats(plan, ranked_rows)


def _subsample_plan(plan: Plan, fraction: float) -> Plan:
    """Return `plan` with `fraction` of its recordings, and of each speaker's draws."""

    def is_kept(trial: Trial, row: Row) -> bool:
        if trial.attack.level == "speaker":
            return row.draw_index < math.ceil(fraction * trial.attack.draws)
        return derive_seed(plan.config.seed, "look", row.clips[0].key) / 2**31 < fraction

    def subsample_trial(trial: Trial) -> Trial:
        rows = [row for row in trial.audited.rows if is_kept(trial, row)]
        return replace(trial, audited=replace(trial.audited, rows=rows))

    return plan.map_trials(subsample_trial)
