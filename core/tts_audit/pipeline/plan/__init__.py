"""The plan: all that an audit will do, computed before any model loads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from tts_audit.api.attack import View
from tts_audit.api.errors import InputError
from tts_audit.config.attack import Attack
from tts_audit.config.schema import Config
from tts_audit.data.cohort import Row, shuffle_by_hash
from tts_audit.data.groups import ClipGroups
from tts_audit.data.split import Cohorts, build_cohorts
from tts_audit.pipeline.plan.roles import Role, list_finetunes
from tts_audit.pipeline.plan.trials import Trial, build_trials, split_row
from tts_audit.pipeline.plan.variants import ModelVariant, build_variants
from tts_audit.pipeline.work_items import WorkItem, list_generation_items, merge_work_items
from tts_audit.statistics.labeled_scores import ALPHA
from tts_audit.training.finetune_jobs import FinetuneSpec


class QualitySample(NamedTuple):
    """The rows on which each variant's quality is measured, and how."""

    attack: Attack
    view: View
    rows: list[Row]


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """The trials of an audit, and the work that they need."""

    config: Config
    groups: ClipGroups
    cohorts: Cohorts
    variants: list[ModelVariant]
    trials: list[Trial]
    skipped: list[dict[str, str]]
    """The attacks that lack data, as results.json lists them."""
    row_fraction: float = 1.0
    """The fraction of the audited rows that it has. It is under 1 in an interim analysis."""
    alpha: float = ALPHA
    """This analysis's part of the error rate, for findings and for intervals."""

    @property
    def kind(self) -> Literal["experiment", "labelled", "claim"]:
        data = self.config.data
        return "experiment" if data.corpus else "claim" if data.suspects else "labelled"

    @cached_property
    def work_items(self) -> list[WorkItem[Role]]:
        """All generations, similarities and losses that the trials need, each listed once."""
        return merge_work_items(self._iter_work_items())

    @cached_property
    def generation_items(self) -> list[WorkItem[Role]]:
        return list_generation_items(self.work_items)

    @cached_property
    def roles(self) -> list[Role]:
        return list(dict.fromkeys(item.model for item in self.work_items))

    @property
    def finetunes(self) -> list[FinetuneSpec]:
        return list_finetunes(self.roles)

    @cached_property
    def quality_sample(self) -> QualitySample | None:
        """Non-members whose texts no model was trained on, if there are models to compare.

        An audit whose attacks use no generations measures no quality either.
        """
        attacks = [trial.attack for trial in self.trials if trial.attack.uses_generations]
        defenses = {variant.defense for variant in self.variants}
        has_alternatives = max(len(defenses), len(self.config.target)) > 1
        if not (attacks and has_alternatives and self.config.quality.clips):
            return None
        cohort = self.cohorts.audited
        trained_texts = {clip.record.text for clip in [*cohort.members, *self.cohorts.pretraining]}
        rows = {row.clips[0]: row for row in cohort.records if row.member is False}
        clips = [clip for clip in rows if clip.record.text not in trained_texts] or list(rows)
        selected = shuffle_by_hash(clips, self.config.seed)[: self.config.quality.clips]

        preferred = min(attacks, key=lambda attack: attack.level != "speaker")
        default = Attack.model_validate({})
        view = View(default.query, preferred.extractor, None)
        return QualitySample(default, view, [rows[clip] for clip in selected])

    def map_trials(self, function: Callable[[Trial], Trial]) -> "Plan":
        """Return the plan with `function` applied to each trial, and their parents updated."""
        mapped: dict[Trial, Trial] = {}
        for trial in self.trials:
            mapped[trial] = replace(function(trial), parent=trial.parent and mapped[trial.parent])
        return replace(self, trials=list(mapped.values()))

    def __repr__(self) -> str:
        generation_count = sum(len(item.repeats) for item in self.generation_items)
        counts = f"{len(self.finetunes)} fine-tunes and {generation_count:,} generations"
        return f"<Plan of a valid audit ({self.kind}): {len(self.trials)} results from {counts}>"

    def _iter_work_items(self) -> Iterator[WorkItem[Role]]:
        for trial in self.trials:
            for split in filter(None, (trial.audited, trial.shadow)):
                for source, evidence in split.sources.items():
                    inputs = dict.fromkeys(
                        clips
                        for row in split.rows
                        for clips in split_row(row, source, trial.attack)
                    )
                    usages = evidence.models
                    if split is trial.audited and source is trial.primary_source:
                        usages = [*usages, *trial.control_models]
                    for usage in usages:
                        yield from (usage.build_work_item(source, clips) for clips in inputs)
        if sample := self.quality_sample:
            for variant in self.variants:
                for row in sample.rows:
                    yield WorkItem(variant.audited, sample.view, row.clips)
                    # The WER needs the audio, even if its similarity is cached.
                    yield WorkItem(variant.audited, sample.view.query, row.clips)


def make_plan(config: Config, groups: ClipGroups) -> Plan:
    """Return the plan for `config` on `groups`. Raise `InputError` if no attack can run."""
    cohorts = build_cohorts(config, groups)
    variants = build_variants(config, cohorts)
    trials, skipped = build_trials(config, cohorts, variants)
    if not trials:
        errors = [f"attacks: {entry['attack']!r}: {entry['reason']}" for entry in skipped]
        raise InputError(errors, "no_trials")
    return Plan(config, groups, cohorts, variants, trials, skipped)
