"""The checks on the lists of an audit. Their imports are lazy, since every command loads them."""

from collections import defaultdict
from itertools import combinations
from typing import TYPE_CHECKING

from tts_audit import DataCheck, group_errors, normalize_name

if TYPE_CHECKING:
    from tts_audit.data import ClipGroups


class HoldoutRecordCheck(DataCheck):
    """Recognizes the lists of `tts-audit holdout` as a random split."""

    def check_groups(self, groups: "ClipGroups") -> None:
        from tts_audit_corpora.holdout.record import verify_holdout_record

        if self.config.data.members and not groups.errors:
            groups.is_randomized, notes = verify_holdout_record(self.config, groups.clips)
            groups.notes += notes


class OverlapCheck(DataCheck):
    """Rejects audio that is in two groups, and joins related clips within a group into units."""

    def check_groups(self, groups: "ClipGroups") -> None:
        from tts_audit_corpora.related.overlap import resolve_overlap

        groups.errors[:0] = resolve_overlap(groups, self.store)


class SpeakerSpellingCheck(DataCheck):
    """Rejects one speaker spelled in two ways, who would count as trained and as untrained."""

    def check_groups(self, groups: "ClipGroups") -> None:
        groups_by_spelling: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for clip, group in groups.group_by_clip.items():
            if speaker := clip.record.speaker:
                groups_by_spelling[normalize_name(speaker).lstrip("0")][speaker].add(group)
        groups.errors[:0] = group_errors(
            f"data.{min(spellings[first])} has the speaker {first!r} and "
            f"data.{min(spellings[second])} has {second!r}; spell them alike if they are one "
            "person, or else rename one"
            for spellings in groups_by_spelling.values()
            for first, second in combinations(spellings, 2)
            if spellings[first].isdisjoint(spellings[second])
        )
