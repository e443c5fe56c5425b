"""Describes the result of each check against a limit."""

import math

from tts_audit.decision import CheckReason, Limit, LimitCheck
from tts_audit.results import format_percent
from tts_audit.statistics import check_fpr_resolution, get_unit_name

NOTES: dict[CheckReason, str] = {
    "speaker_stands_out": (
        "One speaker's training recordings stand far above that speaker's other recordings. "
        "`tts-audit exposed` lists them."
    ),
    "flagged_rows": "It identifies particular members. `tts-audit exposed` lists them.",
    "outlying_members": (
        "Some members score far above every non-member, so they may be memorized. `tts-audit "
        "exposed` lists them, and more non-members would decide it."
    ),
    "too_few_nonmembers": (
        "There are too few non-members to rule out a few memorized recordings. Hold out more clips "
        "of the trained speakers."
    ),
    "not_confirmed": "That is not shown once the groups' other differences are taken out.",
    "unbounded_leak": "It identifies trained voices, and there are too few to bound that leak.",
}
TOO_FEW_SPEAKERS = {
    "speaker": "{members} trained and {nonmembers} untrained speakers are too few to bound the "
    "TPR, so a clean result says nothing about voices.",
    "record": "The groups have different speakers, and too few to tell a leak from a difference "
    "between voices. Give non-members of the trained speakers.",
}


def describe_check(check: LimitCheck, limit: Limit) -> str:
    """Return the reason for the status of `check`, with its bounds."""
    sample = check.attack.sample
    if check.reason == "invalid":
        return " ".join(issue.message for issue in check.issues)
    if check.reason == "too_few_speakers":
        template = TOO_FEW_SPEAKERS["speaker" if sample.is_speaker_level else "record"]
        return template.format(
            members=sample.effective_sizes[0], nonmembers=sample.effective_sizes[1]
        )
    sentences = [*_describe_bounds(check, limit), NOTES.get(check.reason, "")]
    if check.reason == "spans_limit":
        sentences.append(_describe_missing_data(check, limit))
    return " ".join(filter(None, sentences))


def _describe_bounds(check: LimitCheck, limit: Limit) -> list[str]:
    if not (bounds := check.bounds):
        return []
    relation = "spans"
    if bounds.lower > limit.max_tpr:
        relation = "is over"
    elif bounds.upper <= limit.max_tpr:
        relation = "is under"
    estimate, lower, upper = map(format_percent, (bounds.estimate, bounds.lower, bounds.upper))
    sentences = [
        f"Its TPR is {estimate} (confidence bounds {lower} and {upper}) at "
        f"{format_percent(limit.at_fpr)} FPR, which {relation} the limit of "
        f"{format_percent(limit.max_tpr)}."
    ]
    if bounds.measured_fpr > limit.at_fpr:
        sentences.append(
            f"With so few speakers, that is extrapolated from an FPR of "
            f"{format_percent(bounds.measured_fpr)}."
        )
    if bounds.unscored_members:
        sentences.append(
            f"The upper bound counts as detected {math.ceil(bounds.unscored_members):,} of the "
            "members that the model failed on."
        )
    if withheld := check.attack.coverage.withheld_fraction:
        sentences.append(
            f"The upper bound allows for a trainer that withheld "
            f"{format_percent(withheld)} of the list."
        )
    return sentences


def _describe_missing_data(check: LimitCheck, limit: Limit) -> str:
    sample, bounds = check.attack.sample, check.bounds
    assert bounds
    if bounds.unscored_members > limit.max_tpr * sample.member.sum() / 2:
        return "Fix those failures, and run the audit again."
    if not sample.is_speaker_level and (shortfall := check_fpr_resolution(sample, limit.at_fpr)):
        return shortfall
    # An interval narrows with the square root of the sample size.
    far_end = bounds.upper if bounds.estimate < limit.max_tpr else bounds.lower
    ratio = abs(far_end - bounds.estimate) / max(abs(limit.max_tpr - bounds.estimate), 1e-9)
    growth = min(max(ratio, 1.1) ** 2, 100)
    extra_count = math.ceil(sample.effective_sizes[1] * (growth - 1))
    source = "" if sample.is_speaker_level else " of the trained speakers"
    return (
        f"At this rate, about {extra_count:,} more non-member {get_unit_name(sample)}{source}, and "
        "members in proportion, would decide it."
    )
