"""Reads all the corpora of a config, and applies the same filters to each."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

from tts_audit.api.backend import Limits
from tts_audit.api.clips import Clip
from tts_audit.api.errors import InputError, group_errors
from tts_audit.api.trainable import TrainableBackend
from tts_audit.config.schema import Config
from tts_audit.data.cohort import group_by_speaker, shuffle_by_hash
from tts_audit.data.corpus_scan import ListedRow, scan_corpus, transcribe_clips
from tts_audit.data.speaker_sampling import MAX_SPEAKERS, SpeakerSampler
from tts_audit.runtime.store import Store


@dataclass
class ClipGroups:
    """The clips of an audit, by group. A `DataCheck` may change them."""

    clips: dict[str, list[Clip]] = field(default_factory=dict)
    """By the key under `data`, such as "members"."""
    left_out: dict[str, Counter[str]] = field(default_factory=dict)
    """For each group, the number of clips that each reason removed."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the results."""
    errors: list[str] = field(default_factory=list)
    """The problems found so far. Any of them stops the audit before a model loads."""
    member_rows: list[ListedRow] = field(default_factory=list)
    """The rows of `data.members` as listed, repeats included."""
    is_randomized: bool = False
    """Whether the members and the non-members are a random split of one list."""
    pairing: dict[str, str] = field(default_factory=dict)
    """For each `Clip.key`, the key of the clip in its `Record.other`."""
    unit_ids: dict[str, int] = field(default_factory=dict)
    """By `AudioStats.digest`. Clips with one id are related, and count as one unit."""

    def drop(self, reasons: Mapping[Clip, str]) -> None:
        """Remove each clip in `reasons` from its group, and count it under its reason."""
        for name, clips in self.clips.items():
            counts = self.left_out.setdefault(name, Counter())
            counts.update(reasons[clip] for clip in clips if clip in reasons)
            self.clips[name] = [clip for clip in clips if clip not in reasons]

    @property
    def group_by_clip(self) -> dict[Clip, str]:
        return {clip: name for name, clips in self.clips.items() for clip in clips}

    @property
    def all_clips(self) -> list[Clip]:
        return [clip for clips in self.clips.values() for clip in clips]


def scan_groups(config: Config, store: Store) -> ClipGroups:
    """Decode and measure every corpus of `config`. Problems are collected in `errors`."""
    data, groups = config.data, ClipGroups()
    row_errors = []
    for name, corpus in data.groups.items():
        scan = scan_corpus(corpus, data.language, store, name, _create_sampler(config, name))
        groups.clips[name] = scan.clips
        groups.notes += [f"data.{name}: {note}" for note in scan.notes]
        if name == "members":
            groups.member_rows = scan.rows

        if not data.skip_bad:
            groups.errors += [f"data.{name}: {line}" for line in group_errors(scan.id_conflicts)]
        elif scan.id_conflicts:
            groups.notes.append(
                f"data.{name}: clips whose id is also that of another clip, and that are kept "
                f"with a suffix to it: {len(scan.id_conflicts):,}."
            )

        problems = group_errors(scan.problems)
        if data.skip_bad and scan.clips:
            groups.left_out[name] = Counter({"unreadable": len(scan.problems)})
            groups.notes += [f"data.{name}: left out {problem}" for problem in problems]
        elif problems:
            row_errors += [f"data.{name}: {problem}" for problem in problems]
        elif not scan.clips:
            row_errors.append(f"data.{name}: holds no records; check its path and `format`")
    if row_errors:
        hint = "Fix these, or set `data.skip_bad: true` to leave bad rows out."
        groups.errors += [*row_errors, hint]
    return groups


def transcribe_groups(groups: ClipGroups, config: Config, store: Store, is_dry_run: bool) -> None:
    """Give a transcript to each clip that has none. With `is_dry_run`, only add the note."""
    transcriber = config.data.transcriber
    if count := sum(clip.record.text is None for clip in groups.all_clips):
        groups.notes.append(
            f"The transcripts of {count} clips are a machine's ({transcriber.name}). "
            "Its mistakes weaken the attack."
        )
    if not is_dry_run:
        for name, clips in groups.clips.items():
            groups.clips[name] = transcribe_clips(clips, transcriber, store)


def filter_groups(groups: ClipGroups, config: Config) -> None:
    """Drop the clips that a model can't accept. Raise `InputError` if a group becomes empty."""
    limits = _list_limits(config)
    violations = {clip: _find_violation(clip, limits) for clip in groups.all_clips}
    groups.drop({clip: reason for clip, reason in violations.items() if reason})
    groups.drop(_find_unsupported_languages(groups, config))

    errors = []
    for name, counts in groups.left_out.items():
        groups.left_out[name] = +counts  # Removes the zero counts.
        summary = ", ".join(f"{count} {reason}" for reason, count in (+counts).items())
        if not groups.clips[name]:
            errors.append(f"data.{name}: the model can take none of its clips ({summary})")
        elif summary:
            groups.notes.append(f"data.{name}: clips left out: {summary}.")
    if errors:
        raise InputError(errors, "empty_group")


def assign_paired_records(groups: ClipGroups, seed: int) -> None:
    """Set each `Record.other` to the speaker's next clip in a random cycle across all groups."""
    if not (speakers := group_by_speaker(groups.all_clips)):
        raise InputError(
            "attacks: a query needs another clip of each speaker; name the speakers",
            "unnamed_speakers",
        )
    paired = {}
    for clips in speakers.values():
        if len(clips) < 2:
            continue
        cycle = shuffle_by_hash(clips, seed, "other")
        for clip, other in pairwise([*cycle, cycle[0]]):
            paired[clip] = replace(clip, record=replace(clip.record, other=other.record))
            groups.pairing[clip.key] = other.key
    for name, clips in groups.clips.items():
        groups.clips[name] = [paired.get(clip, clip) for clip in clips]


def _create_sampler(config: Config, group: str) -> SpeakerSampler | None:
    """Return the sampler for a `group` of which the split uses only some speakers."""
    set_size = config.split.speakers or MAX_SPEAKERS
    if group == "corpus":
        pretraining_size = config.pretrain.speakers if config.pretrain else 0
        return SpeakerSampler(pretraining_size + 2 * set_size, config.seed, "speakers")
    return SpeakerSampler(set_size, config.seed) if group == "auxiliary" else None


def _list_limits(config: Config) -> list[Limits]:
    """Return the backends' limits and, unless it is a claim, their trainers'.

    A trainer skips clips silently, so those that it would skip can't be labeled as members.
    """
    limits = [backend.limits for backend in config.backends]
    if not config.data.suspects:
        trained = (point.value for point in [*config.target, *config.base])
        limits += [b.training_limits for b in trained if isinstance(b, TrainableBackend)]
    return limits


def _find_violation(clip: Clip, all_limits: list[Limits]) -> str | None:
    if clip.record.text == "":
        return "with no words that could be made out"
    for limits in all_limits:
        if violation := limits.find_violation(clip.stats.seconds, clip.record.text or ""):
            return violation
    return None


def _find_unsupported_languages(groups: ClipGroups, config: Config) -> dict[Clip, str]:
    """Return a reason for each clip whose own language a component does not support."""
    return {
        clip: f"in a language that the {component.kind} {component.name!r} does not handle"
        for component in config.components
        if component.languages
        for clip in groups.all_clips
        if not component.supports_language(clip.record.language)
    }
