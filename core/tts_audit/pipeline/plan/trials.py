"""Trials: for each attack on each model, which models are measured on which rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from tts_audit.api.attack import Evidence, View
from tts_audit.api.errors import InputError
from tts_audit.config.attack import Attack, Source
from tts_audit.config.schema import Config
from tts_audit.config.sweeps import format_sweep_suffix
from tts_audit.data.cohort import Cohort, Row
from tts_audit.data.split import MIN_GROUP_SIZE, Cohorts
from tts_audit.pipeline.plan.attacks import iter_named_attacks
from tts_audit.pipeline.plan.roles import Role, RoleUsage
from tts_audit.pipeline.plan.variants import ModelVariant
from tts_audit.pipeline.work_items import Clips
from tts_audit.results.schema import UNDEFENDED
from tts_audit.training.finetune_jobs import FinetuneSpec

DEFAULT_SHADOW_COUNT = 4


@dataclass(frozen=True)
class TrialSplit:
    """The rows of the audited model or of the shadow, and the models that each source measures."""

    role: Role
    rows: Sequence[Row]
    sources: Mapping[Source, Evidence[RoleUsage]]


@dataclass(frozen=True, eq=False)
class Trial:
    """One attack on one model variant. It gives one entry of `results`."""

    name: str
    attack: Attack
    sweep: dict
    variant: ModelVariant
    audited: TrialSplit
    shadow: TrialSplit | None
    control_models: Sequence[RoleUsage]
    """The models that never saw the rows, where they serve as controls."""
    parent: "Trial | None" = None
    """For mixed draws: the trial on unseen clips, in whose result they are reported."""

    @property
    def primary_source(self) -> Source:
        """The first source, by which the control models are measured too."""
        return next(iter(self.audited.sources))

    @property
    def audited_usage(self) -> RoleUsage:
        return self.audited.sources[self.primary_source].audited

    def list_other_roles(self) -> list[Role]:
        """Return the roles that calibrate this trial or serve as its controls."""
        usages = [
            usage
            for models in self.audited.sources.values()
            for usage in [*models.references, *models.unrelated]
        ]
        return list(dict.fromkeys(usage.role for usage in [*usages, *self.control_models]))


def split_row(row: Row, source: Source, attack: Attack) -> list[Clips]:
    """Return the clips of `row`, grouped as `source` measures them."""
    return [row.clips] if attack.concatenates_audio(source) else [(clip,) for clip in row.clips]


def build_trials(
    config: Config, cohorts: Cohorts, variants: Sequence[ModelVariant]
) -> tuple[list[Trial], list[dict[str, str]]]:
    """Return the trials, and the attacks that are skipped for lack of data."""

    @cache
    def get_draws(cohort: Cohort, utterances: int, count: int, clips: str) -> list[Row]:
        unseen = cohort.select_unseen(utterances) if clips == "unseen" else None
        return (unseen or cohort).build_speaker_rows(utterances, count, config.seed)

    def get_rows(cohort: Cohort | None, attack: Attack) -> list[Row]:
        """Return the rows of `cohort`, or none unless both groups have some."""
        rows = cohort.records if cohort else []
        if cohort and attack.level == "speaker":
            rows = get_draws(cohort, attack.utterances, attack.draws, attack.clips)
        return rows if len({row.member for row in rows}) > 1 else []

    trials, skipped = [], []
    for base_name, point in iter_named_attacks(config):
        parents: dict[ModelVariant, Trial] = {}
        for attack in _expand_clip_modes(point.value, cohorts.audited):
            rows, shadow_rows = get_rows(cohorts.audited, attack), get_rows(cohorts.shadow, attack)
            if not rows:
                reason = _explain_missing_draws(cohorts.audited, attack)
                skipped.append({"attack": base_name, "level": attack.level, "reason": reason})
                break
            if attack.needs_shadow and not shadow_rows:
                raise InputError(
                    f"attacks: {base_name!r} needs a shadow, and there are too few named speakers "
                    "for one; add speakers, or leave out its scorer",
                    "too_few_speakers",
                )
            shadow_counts = _count_shard_shadows(attack, config, cohorts)
            for variant in variants:
                sweep, parent = point.sweep | variant.sweep, parents.get(variant)
                name = base_name + format_sweep_suffix(sweep) + (", mixed draws" if parent else "")
                splits = _build_splits(attack, variant, rows, shadow_rows, shadow_counts)
                controls = _select_control_models(attack, variant) if config.controls else []
                trials.append(Trial(name, attack, sweep, variant, *splits, controls, parent))
                parents.setdefault(variant, trials[-1])
    return trials, skipped


def _expand_clip_modes(attack: Attack, cohort: Cohort) -> Iterator[Attack]:
    """Yield `attack`, and at the speaker level its version with mixed draws.

    A claimant has clips that were never trained on, so those come first if there are enough.
    """
    if attack.level == "record":
        yield attack
        return
    if attack.clips == "unseen" and cohort.select_unseen(attack.utterances):
        yield attack
    yield attack.model_copy(update={"clips": "mixed"})


def _explain_missing_draws(cohort: Cohort, attack: Attack) -> str:
    if not cohort.speakers:
        return "Not every clip names its speaker, so speakers can't be compared."
    if all(speaker.member is not False for speaker in cohort.speakers.values()):
        return "There is no speaker who is known not to have been trained on, to compare with."
    return f"One of the groups has no speaker with the {attack.utterances} clips that a draw takes."


def _count_shard_shadows(attack: Attack, config: Config, cohorts: Cohorts) -> dict[Source, int]:
    """Return the number of `shadows` for each source that has any.

    By default only a loss has them, and only in an audit that fine-tunes anyway.
    """
    count, clip_count = attack.shadows, len(cohorts.audited.clips)
    if count and clip_count < MIN_GROUP_SIZE * count:
        raise InputError(
            f"attacks: {clip_count} clips are too few for {count} `shadows`; lower it",
            "too_few_clips",
        )
    # No single shadow is certain to have missed all clips of a concatenated draw.
    sources = [
        source
        for source in attack.sources
        if attack.level == "record" or not attack.concatenates_audio(source)
    ]
    if count is None:
        has_enough_clips = clip_count >= MIN_GROUP_SIZE * DEFAULT_SHADOW_COUNT
        is_enabled = config.fine_tunes and attack.scorer.needs.shadows and has_enough_clips
        count = DEFAULT_SHADOW_COUNT if is_enabled else 0
        sources = [source for source in sources if not isinstance(source, View)]
    return dict.fromkeys(sources, count) if count else {}


def _build_splits(
    attack: Attack,
    variant: ModelVariant,
    rows: list[Row],
    shadow_rows: list[Row],
    shadow_counts: Mapping[Source, int],
) -> tuple[TrialSplit, TrialSplit | None]:
    """Return the audited model's split, and the shadow's if the attack uses it."""
    needs, shadow = attack.scorer.needs, variant.shadow if shadow_rows else None

    def select_models(source: Source, role: Role, peer_role: Role | None) -> Evidence[RoleUsage]:
        repeat_count = attack.repeats if isinstance(source, View) else 1
        base, unrelated, peer = None, list[RoleUsage](), None
        if needs.base != "never":
            base = _select_base(attack, variant, source)
            unrelated = [] if base else _use_comparable(attack, variant, source, variant.unrelated)
            if needs.base == "required" and not base:
                raise InputError(
                    f"attacks: the scorer {attack.scorer.name!r} needs a `base` that the probe "
                    f"{attack.probe.name!r} can compare with the target; choose another scorer",
                    "base_not_comparable",
                )
        if peer_role and needs.peer and shadow and _is_comparable(source, variant, shadow):
            peer = peer_role.use(repeat_count)
        shard_roles = variant.get_shard_shadows(
            0 if role is shadow else shadow_counts.get(source, 0)
        )
        shadows = _substitute_trained_clips(_use_comparable(attack, variant, source, shard_roles))
        references = [usage for usage in (base, peer) if usage]
        return Evidence(role.use(repeat_count), references, unrelated, base, peer, shadows)

    def build_split(role: Role, rows: list[Row], peer_role: Role | None) -> TrialSplit:
        sources = {source: select_models(source, role, peer_role) for source in attack.sources}
        return TrialSplit(role, rows, sources)

    audited = build_split(variant.audited, rows, shadow)
    # A loss is calibrated on `shadows` instead, so it gets the shadow only if that is required.
    if shadow and (attack.needs_shadow or (attack.uses_generations and needs.shadow != "never")):
        return audited, build_split(shadow, shadow_rows, variant.audited)
    return audited, None


def _substitute_trained_clips(shadows: list[RoleUsage]) -> list[RoleUsage]:
    """Return all but the last of `shadows`, which replaces each of them on its training clips."""
    return [
        replace(usage, substitutes=dict.fromkeys(usage.role.source.clips, shadows[-1].role))
        for usage in shadows[:-1]
        if isinstance(usage.role.source, FinetuneSpec)
    ]


def _select_control_models(attack: Attack, variant: ModelVariant) -> list[RoleUsage]:
    if variant.defense != UNDEFENDED:
        return []
    roles = [variant.base, *variant.unrelated] if variant.base else variant.unrelated
    return _use_comparable(attack, variant, attack.sources[0], roles)


def _select_base(attack: Attack, variant: ModelVariant, source: Source) -> RoleUsage | None:
    roles = [variant.base] if variant.base else []
    return next(iter(_use_comparable(attack, variant, source, roles)), None)


def _use_comparable(
    attack: Attack, variant: ModelVariant, source: Source, roles: list[Role]
) -> list[RoleUsage]:
    """Return a usage for each of `roles` that `source` can compare with the audited model."""
    repeat_count = (attack.base_repeats or attack.repeats) if isinstance(source, View) else 1
    comparable = (role for role in roles if _is_comparable(source, variant, role))
    return [role.use(repeat_count) for role in comparable]


def _is_comparable(source: Source, variant: ModelVariant, other: Role) -> bool:
    """Return whether `source` can compare `other` with the audited model of `variant`.

    Any two models' generations are comparable. Losses are within one family, which the base is
    in by definition if it has the same backend.
    """
    audited, backend = variant.audited.origin, other.origin
    if isinstance(source, View):
        return backend.can_synthesize
    if not backend.can_compute_losses or backend.name != audited.name:
        return False
    return other is variant.base or backend.loss_family == audited.loss_family
