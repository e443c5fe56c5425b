"""Assigns membership: by the paper's random split, or from the user's manifests."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from tts_audit.api.clips import Clip
from tts_audit.api.errors import InputError
from tts_audit.config.schema import Config, Split
from tts_audit.data.cohort import (
    Cohort,
    Member,
    SpeakerClips,
    build_record_rows,
    group_by_speaker,
    shuffle_by_hash,
)
from tts_audit.data.groups import ClipGroups
from tts_audit.data.speaker_sampling import MAX_RECORDS, MAX_SPEAKERS

MIN_GROUP_SIZE = 2
UNNAMED_SPEAKER = "(suspects)"

UnitIds = Mapping[str, int]
"""The unit id of each related clip, by audio digest, as in `ClipGroups.unit_ids`."""


@dataclass
class Cohorts:
    """The cohorts of the audited model and the shadow, and the pretraining clips."""

    audited: Cohort
    shadow: Cohort | None = None
    pretraining: list[Clip] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def build_cohorts(config: Config, groups: ClipGroups) -> Cohorts:
    """Return the cohorts for `groups`: a random split of `corpus`, or the listed groups."""
    if "corpus" in groups.clips:
        return _split_corpus(config, groups.clips["corpus"], groups.unit_ids)
    return _split_from_manifests(config, groups.clips, groups.unit_ids, groups.is_randomized)


def _split_corpus(config: Config, clips: list[Clip], unit_ids: UnitIds) -> Cohorts:
    """Split `clips` into disjoint speaker sets for the victim and the shadow (paper, IV-A)."""
    by_speaker = group_by_speaker(clips)
    names = shuffle_by_hash(by_speaker, config.seed, "speakers")
    pretrain_count = config.pretrain.speakers if config.pretrain else 0
    set_size = config.split.speakers or min((len(names) - pretrain_count) // 2, MAX_SPEAKERS)
    if len(names) < 4 and not (pretrain_count or config.split.speakers):
        note = "The corpus has too few named speakers for a shadow, so the victim gets all of it."
        return Cohorts(
            sample_cohort(clips, unit_ids, config.split, config.seed, "data.corpus"), notes=[note]
        )
    if set_size < 1 or pretrain_count + 2 * set_size > len(names):
        raise InputError(
            f"split.speakers: two sets of {max(set_size, 1)} and {pretrain_count} for `pretrain` "
            f"need {pretrain_count + 2 * max(set_size, 1)} speakers, and data.corpus names "
            f"{len(names)} with usable clips; lower them, or give every row a speaker",
            "too_few_speakers",
        )
    victim_end = pretrain_count + set_size
    shadow_end = victim_end + set_size
    name_sets = (
        names[:pretrain_count],
        names[pretrain_count:victim_end],
        names[victim_end:shadow_end],
    )
    pretraining, victim, shadow = (
        [clip for name in name_set for clip in by_speaker[name]] for name_set in name_sets
    )
    if config.split.swap:
        victim, shadow = shadow, victim
    return Cohorts(
        sample_cohort(victim, unit_ids, config.split, config.seed, "the victim's set"),
        sample_cohort(shadow, unit_ids, config.split, config.seed, "the shadow's set"),
        shuffle_by_hash(pretraining, config.seed),
    )


def sample_cohort(
    clips: list[Clip],
    unit_ids: UnitIds,
    split: Split,
    seed: int,
    title: str,
    max_records: int = MAX_RECORDS,
) -> Cohort:
    """Return a random cohort of `clips`, with the sizes in `split`.

    Members are sampled from half of the speakers, by default at most `max_records`. Non-members are
    sampled from all other clips. `title` names the clips in errors.
    """
    by_speaker = group_by_speaker(clips)
    training_speakers = set(
        shuffle_by_hash(by_speaker, seed, "inside")[: (len(by_speaker) + 1) // 2]
    )
    pool = [clip for clip in clips if not by_speaker or clip.record.speaker in training_speakers]
    member_count = split.records or min(len(pool) // 2, max_records)
    if not MIN_GROUP_SIZE <= member_count <= min(len(pool), len(clips) - MIN_GROUP_SIZE):
        raise InputError(
            f"split.records: can't fine-tune on {member_count} records, since {title} has "
            f"{len(clips)} usable clips, {len(pool)} of them by its training speakers, and each "
            f"group needs {MIN_GROUP_SIZE}; change it, or add recordings",
            "too_few_clips",
        )
    members = _shuffle_units(pool, unit_ids, seed, "members")[:member_count]
    rest = _shuffle_units(_exclude_units(clips, members, unit_ids), unit_ids, seed, "rest")
    if len(rest) < MIN_GROUP_SIZE:
        raise InputError(
            f"split.records: with {member_count} members, {title} has {len(rest)} clips that are "
            f"not a copy or another recording of a member, and needs {MIN_GROUP_SIZE}; lower it, "
            "or add recordings of other texts",
            "too_few_clips",
        )
    # Reserve validation clips even if no defense reads them, so that adding a defense changes no
    # other result.
    validation_count = min(max(member_count // 10, 8), max(len(rest) - member_count, 0))
    validation = rest[:validation_count]
    unrelated = _exclude_units(rest, validation, unit_ids)
    validation, rest = (validation, unrelated) if len(unrelated) >= MIN_GROUP_SIZE else ([], rest)
    nonmembers = rest if split.nonmembers == "all" else rest[: split.nonmembers or member_count]
    trained = {clip.record.speaker for clip in members}
    return Cohort(
        build_record_rows(members, True) + build_record_rows(nonmembers, False),
        {
            name: SpeakerClips(name in trained, speaker_clips)
            for name, speaker_clips in group_by_speaker([*members, *rest]).items()
        },
        validation,
        is_randomized=True,
        unused_clips=rest[len(nonmembers) :],
    )


def _shuffle_units(clips: Sequence[Clip], unit_ids: UnitIds, *seed: object) -> list[Clip]:
    """Return `clips` with their units in a random order, and each unit's clips adjacent."""
    units = defaultdict(list)
    for clip in sorted(clips, key=lambda clip: clip.stats.digest):
        units[_get_unit_key(clip, unit_ids)].append(clip)
    by_first_clip = {unit[0]: unit for unit in units.values()}
    return [
        clip for first in shuffle_by_hash(by_first_clip, *seed) for clip in by_first_clip[first]
    ]


def _exclude_units(
    clips: Sequence[Clip], excluded: Sequence[Clip], unit_ids: UnitIds
) -> list[Clip]:
    """Return the `clips` that share no unit with any of `excluded`."""
    keys = {_get_unit_key(clip, unit_ids) for clip in excluded}
    return [clip for clip in clips if _get_unit_key(clip, unit_ids) not in keys]


def _get_unit_key(clip: Clip, unit_ids: UnitIds) -> int | Clip:
    return unit_ids.get(clip.stats.digest, clip)


def _split_from_manifests(
    config: Config, clips: dict[str, list[Clip]], unit_ids: UnitIds, is_randomized: bool
) -> Cohorts:
    """Return the cohorts for the user's groups `clips`. Only the shadow's is sampled."""
    member: Member = True if "members" in clips else None
    tested = clips.get("members") or clips["suspects"]
    nonmembers = clips["nonmembers"]
    notes = []
    nonmember_names = list(group_by_speaker(nonmembers))
    if member is None and nonmember_names and not group_by_speaker(tested):
        # Assuming one speaker is conservative: the clips then count as one observation.
        name = nonmember_names[0] if len(nonmember_names) == 1 else UNNAMED_SPEAKER
        tested = [replace(clip, record=replace(clip.record, speaker=name)) for clip in tested]
        notes.append(f"The suspects name no speaker, so they count as one speaker, {name}.")
    speakers = _build_speaker_clips(config, tested, nonmembers, member)

    shadow = None
    if auxiliary := clips.get("auxiliary"):
        _check_disjoint_speakers(auxiliary, [*tested, *nonmembers])
        max_records = max(len(tested), MIN_GROUP_SIZE) if member else MAX_RECORDS
        shadow = _sample_shadow_cohort(config, auxiliary, unit_ids, max_records)
    validation = clips.get("validation") or (shadow.validation if shadow else [])
    records = build_record_rows(tested, member) + build_record_rows(nonmembers, False)
    return Cohorts(Cohort(records, speakers, validation, is_randomized), shadow, notes=notes)


def _build_speaker_clips(
    config: Config, tested: list[Clip], nonmembers: list[Clip], member: Member
) -> dict[str, SpeakerClips]:
    """Return each speaker's label and clips, sorted by name. It is empty if any is unnamed.

    `tested` are the members or the suspects, and `member` is their label.
    """
    tested_by_speaker = group_by_speaker(tested)
    nonmembers_by_speaker = group_by_speaker(nonmembers)
    if not (tested_by_speaker and nonmembers_by_speaker):
        return {}
    max_clips = None
    if not member:
        # A mean over fewer clips varies more, so a suspect must not have fewer than the cohort.
        min_suspect_clips = min(map(len, tested_by_speaker.values()))
        max_clips = max(min_suspect_clips, _get_max_draw_size(config))

    speakers = {
        name: SpeakerClips(False, shuffle_by_hash(clips, config.seed)[:max_clips])
        for name, clips in nonmembers_by_speaker.items()
    }
    for name, clips in tested_by_speaker.items():
        if member:
            pool = clips + nonmembers_by_speaker.get(name, [])
        else:
            pool = shuffle_by_hash(clips, config.seed)[:max_clips]
        speakers[name] = SpeakerClips(member, pool)
    return dict(sorted(speakers.items()))


def _sample_shadow_cohort(
    config: Config, auxiliary: list[Clip], unit_ids: UnitIds, max_records: int
) -> Cohort:
    """Return the shadow's cohort, sampled from a random subset of the `auxiliary` speakers."""
    by_speaker = group_by_speaker(auxiliary)
    speaker_count = config.split.speakers or MAX_SPEAKERS
    if selected := shuffle_by_hash(by_speaker, config.seed)[:speaker_count]:
        auxiliary = [clip for name in selected for clip in by_speaker[name]]
    return sample_cohort(
        auxiliary, unit_ids, config.split, config.seed, "data.auxiliary", max_records
    )


def _get_max_draw_size(config: Config) -> int:
    return max((point.value.utterances for sweep in config.attacks for point in sweep), default=3)


def _check_disjoint_speakers(auxiliary: Sequence[Clip], audited: Sequence[Clip]) -> None:
    shared = {clip.record.speaker for clip in auxiliary} & {clip.record.speaker for clip in audited}
    if names := sorted(filter(None, shared)):
        raise InputError(
            f"data.auxiliary: shares {len(names)} of its speakers with the audited clips, such as "
            f"{names[0]!r}; remove them, or rename them if they are different people",
            "shared_speakers",
        )
