"""The audited models: one variant for each defense and each swept setting."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tts_audit.api.backend import Backend
from tts_audit.api.clips import Clip
from tts_audit.api.defense import ServingDefense, TrainingDefense
from tts_audit.api.errors import InputError
from tts_audit.api.trainable import Recipe, TrainableBackend
from tts_audit.config.schema import Config, Stack
from tts_audit.config.sweeps import SweepPoint, format_sweep_suffix
from tts_audit.config.target import WEIGHT_OPTIONS
from tts_audit.data.cohort import Cohort, group_by_speaker, shuffle_by_hash
from tts_audit.data.split import Cohorts
from tts_audit.pipeline.plan.roles import Role
from tts_audit.results.schema import UNDEFENDED
from tts_audit.training.finetune_jobs import FinetuneSpec

MIN_LORA_LEARNING_RATE = 2e-4
"""The usual one. At a full fine-tune's rate an adapter learns little, and would seem safe."""
LENGTH_KEYS = {"epochs", "steps"}


@dataclass(frozen=True, eq=False)
class ModelVariant:
    """An audited model, and the attacker's models, which get the same defenses."""

    defense: str
    stack: SweepPoint[Stack]
    sweep: dict[str, Any]
    audited: Role
    base: Role | None
    shadow: Role | None
    unrelated: list[Role]
    """The config's `references`."""
    get_shard_shadows: Callable[[int], list[Role]]
    """Returns that many fine-tunes of the base, on disjoint shards of the audited clips."""

    @property
    def name(self) -> str:
        parts = [] if self.defense == UNDEFENDED else [self.defense]
        weight_keys = [f"target.{option}" for option in WEIGHT_OPTIONS]
        for key, value in self.sweep.items():
            parts.append(str(value) if key in weight_keys else f"{key}={value}")
        return ", ".join(parts) or "undefended"


def build_variants(config: Config, cohorts: Cohorts) -> list[ModelVariant]:
    """Return a variant for each combination of target, base, recipe and stack of defenses."""
    roles: dict[tuple, Role] = {}  # One for each distinct model, so that its work is shared.

    def build_variant(
        target: SweepPoint[Any],
        base: SweepPoint[Any],
        finetune: SweepPoint[Recipe],
        label: str,
        stack: SweepPoint[Stack],
    ) -> ModelVariant:
        serving_defenses = tuple(d for d in stack.value if isinstance(d, ServingDefense))
        training_defenses = tuple(d for d in stack.value if isinstance(d, TrainingDefense))
        name_suffix = f" ({label})" if stack.value else ""
        start = base.value
        if config.pretrain:
            recipe = _apply_overrides(start, config.pretrain)
            start = FinetuneSpec("base", start, tuple(cohorts.pretraining), recipe, recipe)

        def get_role(name: str, source: Backend | FinetuneSpec) -> Role:
            role = Role(name + name_suffix, source, serving_defenses)
            return roles.setdefault((source, serving_defenses), role)

        def get_finetuned_role(name: str, clips: list[Clip], cohort: Cohort) -> Role:
            recipe = _apply_overrides(base.value, finetune.value)
            longest_recipe = _find_longest_recipe(recipe, base.value, config)
            validation = _select_validation_clips(training_defenses, clips, cohort)
            arguments = start, tuple(clips), longest_recipe, recipe, training_defenses, validation
            return get_role(name, FinetuneSpec(name + name_suffix, *arguments))

        def get_shard_shadows(count: int) -> list[Role]:
            # The rows alone would have more clips of the trained speakers than of the others.
            cohort = cohorts.audited
            pool = [*cohort.clips, *cohort.unused_clips] if count else []
            clips = shuffle_by_hash(pool, config.seed, "shadows")[: len(cohort.clips)]
            return [
                get_finetuned_role(f"shadow {index + 1}", clips[index::count], cohort)
                for index in range(count)
            ]

        sweep = {f"base.{key}": value for key, value in base.sweep.items()} | finetune.sweep
        if target.value and not training_defenses:
            sweep = {f"target.{key}": value for key, value in target.sweep.items()} | sweep
            audited = get_role(" ".join(["target", *map(str, target.sweep.values())]), target.value)
        else:
            audited = get_finetuned_role("victim", cohorts.audited.members, cohorts.audited)
        shadow = cohorts.shadow
        return ModelVariant(
            label,
            stack,
            sweep,
            audited,
            get_role("base", start) if start else None,
            get_finetuned_role("shadow", shadow.members, shadow) if shadow else None,
            [get_role(f"reference {n}", model) for n, model in enumerate(config.references, 1)],
            get_shard_shadows,
        )

    absent: list[SweepPoint[Any]] = [SweepPoint(None, {})]
    combinations = itertools.product(
        config.target or absent, config.base or absent, config.finetune, _label_stacks(config)
    )
    variants = (build_variant(*points, *stack) for *points, stack in combinations)
    # A training defense gives the same model for every target, so equal names are merged.
    return list({variant.name: variant for variant in variants}.values())


def _label_stacks(config: Config) -> list[tuple[str, SweepPoint[Stack]]]:
    """Return each stack after its label: its defenses' names, with options if those collide."""
    stacks = {point.value: point for sweep in config.defenses for point in sweep}.values()
    name_counts = Counter(tuple(defense.name for defense in stack.value) for stack in stacks)
    labeled: list[tuple[str, SweepPoint[Stack]]] = [(UNDEFENDED, SweepPoint((), {}))]
    for stack in stacks:
        is_ambiguous = name_counts[tuple(defense.name for defense in stack.value)] > 1
        labels = []
        for defense in stack.value:
            options = defense.model_dump(mode="json", exclude_unset=True) if is_ambiguous else {}
            labels.append(defense.name + format_sweep_suffix(options))
        labeled.append(("+".join(labels), stack))
    return labeled


def _apply_overrides(backend: TrainableBackend, overrides: Recipe) -> Recipe:
    """Return the recipe of `backend`, with the keys that are set in `overrides`."""
    keys = overrides.model_fields_set & Recipe.model_fields.keys()
    changes = {key: value for key, value in overrides if key in keys}
    if "epochs" in changes:
        changes.setdefault("steps", None)
    if overrides.lora:
        learning_rate = max(backend.recipe.learning_rate, MIN_LORA_LEARNING_RATE)
        changes.setdefault("learning_rate", learning_rate)
    return backend.recipe.model_copy(update=changes)


def _find_longest_recipe(recipe: Recipe, backend: TrainableBackend, config: Config) -> Recipe:
    """Return the longest swept recipe that differs from `recipe` in length only."""
    swept = [_apply_overrides(backend, point.value) for point in config.finetune]
    candidates = [
        candidate
        for candidate in swept
        if candidate.model_dump(exclude=LENGTH_KEYS) == recipe.model_dump(exclude=LENGTH_KEYS)
        and (candidate.steps is None) == (recipe.steps is None)
    ]
    return max(candidates, key=lambda candidate: (candidate.steps or 0, candidate.epochs))


def _select_validation_clips(
    defenses: tuple[TrainingDefense, ...], clips: list[Clip], cohort: Cohort
) -> tuple[Clip, ...]:
    """Return the validation clips for `defenses`. Raise `InputError` if they lack their data."""
    for defense in defenses:
        if defense.needs_speakers and not group_by_speaker(clips):
            raise InputError(
                f"defenses: {defense.name!r} needs a speaker for every record", "unnamed_speakers"
            )
        if defense.needs_validation and not cohort.validation:
            raise InputError(
                f"defenses: {defense.name!r} needs clips that are in neither group; lower "
                "`split.records` or, with a `target`, give `data.validation`",
                "no_validation_clips",
            )
    needs_validation = any(defense.needs_validation for defense in defenses)
    return tuple(cohort.validation) if needs_validation else ()
