"""Checks that the model depends on its text, and that the transcripts belong to their clips."""

from collections.abc import Callable, Mapping

import numpy as np

from tts_audit import Blocks, ValidityIssue
from tts_audit.data import GROUP_NAMES
from tts_audit.statistics import standardize
from tts_audit_checks.sensitivity.groups import Group
from tts_audit_checks.sensitivity.text_conditioning import (
    MIN_PAIR_COUNT,
    MIN_WIN_RATE,
    PairwiseResult,
)

PairwiseTest = Callable[[Group], PairwiseResult]

MIN_TEXT_COUNT = 5
"""The distinct transcripts that give `MIN_PAIR_COUNT` pairs."""
MAX_CORRELATION_GAP = 0.25
DEFAULT_LENGTH_CORRELATION = 0.5
"""Stands in for the length correlation of a group that is too small to measure it."""

IGNORES_TEXT = (
    "The {role}'s generations or losses do not follow the texts, so a leak could not have shown. "
    "It may have random weights, emit noise or be the wrong architecture, or the transcripts may "
    "belong to other clips. Check `checkpoint`, `data.language` and the lists."
)
TOO_FEW_TEXTS = (
    "Too few usable clips have distinct texts to test that the {role}'s output depends on the "
    "text: it won {result.win_count} of {result.pair_count} comparisons, and the test needs "
    "{rate:.0%} of at least {count}. Add clips with other texts."
)
MISMATCHED_TRANSCRIPTS = (
    "The generations of the {group} do not follow their texts, and their texts' lengths do not "
    "follow their clips' lengths. The transcripts may belong to other clips, as after sorting "
    "one column of a list. Check them with `tts-audit corpus`."
)
UNVERIFIED_TRANSCRIPTS = (
    "There are too few {group} to verify that text and audio belong together: their lengths "
    "correlate weakly, and the model won {result.win_count} of {result.pair_count} comparisons. "
    "Add clips to that list."
)


def check_text_conditioning(
    role: str, groups: Mapping[str, Group], run_test: PairwiseTest
) -> ValidityIssue | None:
    """Return an issue unless `run_test` shows, on one of `groups`, that `role` follows its text."""
    if any(run_test(clips).passes for clips in groups.values()):
        return None
    results = [run_test(clips) for clips in groups.values()]
    if not any(result.fails for result in results):
        results.append(run_test(frozenset().union(*groups.values())))
        if results[-1].passes:
            return None
    if any(result.fails for result in results):
        return ValidityIssue("ignores_text", "clean", IGNORES_TEXT.format(role=role))
    message = TOO_FEW_TEXTS.format(
        role=role, result=results[-1], rate=MIN_WIN_RATE, count=MIN_PAIR_COUNT
    )
    return ValidityIssue("too_few_texts", "clean", message)


def check_transcripts(group: str, result: PairwiseResult) -> ValidityIssue | None:
    """Return an issue unless `result` clears `group`, whose length correlation is low."""
    if result.passes:
        return None
    if result.fails:
        message = MISMATCHED_TRANSCRIPTS.format(group=group)
        return ValidityIssue("mismatched_transcripts", "both", message)
    # Wrong transcripts lower a group's scores, so only the non-members' can cause a finding.
    blocks: Blocks = "both" if group == GROUP_NAMES[False] else "clean"
    message = UNVERIFIED_TRANSCRIPTS.format(group=group, result=result)
    return ValidityIssue("unverified_transcripts", blocks, message)


def find_low_correlation_groups(groups: Mapping[str, Group]) -> set[str]:
    """Return the names of the `groups` whose text lengths predict their durations too poorly."""
    correlations = {
        name: _correlate_lengths(clips)
        for name, clips in groups.items()
        if len({clip.record.text for clip in clips}) >= MIN_TEXT_COUNT
    }
    expected = max(correlations.values()) if len(correlations) > 1 else DEFAULT_LENGTH_CORRELATION
    return {name for name, value in correlations.items() if value < expected - MAX_CORRELATION_GAP}


def _correlate_lengths(clips: Group) -> float:
    """Return the correlation between log transcript length and log speech duration."""
    sizes = np.log(
        [[len(clip.record.text or "") + 1, clip.stats.speech_duration] for clip in clips]
    )
    return float(standardize(sizes).prod(1).mean())
