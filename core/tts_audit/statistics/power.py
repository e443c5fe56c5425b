"""Describes what a sample is too small to show, and the size that it would need."""

import math

from tts_audit.statistics.hypothesis_tests import MIN_NONMEMBER_COUNT, is_significant, select_design
from tts_audit.statistics.labeled_scores import ALPHA, LabeledScores
from tts_audit.statistics.rates import LOW_FPR


def get_unit_name(sample: LabeledScores) -> str:
    """Return the plural noun for the units of `sample`."""
    return "speakers" if sample.is_speaker_level else "recordings"


def check_fpr_resolution(sample: LabeledScores, fpr: float) -> str | None:
    """Return a warning if `sample` has too few non-members to measure `fpr`, or else None."""
    required_count, nonmember_count = math.ceil(1 / fpr - 1e-9), sample.effective_sizes[1]
    if nonmember_count >= required_count:
        return None
    return (
        f"{nonmember_count} non-member {get_unit_name(sample)} are too few to measure an FPR of "
        f"{fpr * 100:g}%; that takes at least {required_count - nonmember_count} more."
    )


def describe_power_limits(sample: LabeledScores, is_claim: bool) -> list[str]:
    """Return a note for each conclusion that `sample` is too small for.

    With `is_claim`, the notes concern the set test and the tests of single suspects.
    """
    if is_claim:
        level = "speaker" if sample.is_speaker_level else "record"
        return [f"At the {level} level, {note}" for note in _describe_claim_limits(sample)]
    notes = [note] if (note := check_fpr_resolution(sample, LOW_FPR)) else []
    if not sample.is_clustered_by_speaker:
        notes.append(
            "With few or unnamed speakers, the intervals hold for these speakers and no others."
        )
    return notes


def _describe_claim_limits(sample: LabeledScores) -> list[str]:
    design, (suspect_count, nonmember_count) = select_design(sample), sample.effective_sizes
    if not is_significant(design.smallest_p):
        compared = sample.where(design.rows)
        available_count = int((~compared.member).sum())
        unit_name = "non-members of the same speaker"
        if design.is_between_speakers:
            available_count, unit_name = compared.count_speakers(False), "non-member speakers"
        return [
            f"there is too little to compare with: no p-value can fall below "
            f"{design.smallest_p:.3g}, and a finding needs 0.05. Add up to "
            f"{MIN_NONMEMBER_COUNT - available_count} more {unit_name}."
        ]
    required_count = round(suspect_count / ALPHA) - 1
    if nonmember_count >= required_count:
        return []
    return [
        f"the audit can test the suspects as a set, but can't single one of them out. That takes "
        f"{required_count} non-member {get_unit_name(sample)}, and there are {nonmember_count}."
    ]
