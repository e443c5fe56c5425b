"""Passes simulated scores through the product's own splits and decision function."""

from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace

import numpy as np
from scipy.special import ndtri

from tts_audit import Clip, Record
from tts_audit.config.schema import Split
from tts_audit.data.cohort import to_labeled_scores
from tts_audit.data.split import sample_cohort
from tts_audit.decision.audit import decide
from tts_audit.decision.inputs import AttackEvidence, AuditEvidence, Limit
from tts_audit.decision.outputs import Decision
from tts_audit.pipeline.score.cross_fitting import build_row_speakers
from tts_audit.statistics.labeled_scores import LabeledScores
from tts_audit_corpora.holdout.split import sample_holdout
from tts_audit_standard.scorers.speakers import remove_speaker_offsets

MEMORIZED_SHIFT = 8.0
"""The score of a memorized recording, in within-speaker standard deviations."""
LEAK_SHAPES = ("all members", "1% of members", "one speaker")


@dataclass(frozen=True)
class Corpus:
    speaker_count: int
    clip_count: int
    is_unequal: bool = False

    def get_speakers(self) -> np.ndarray:
        """Return each clip's speaker. Unequal speakers have sizes proportional to 1 / rank."""
        ranks = np.arange(1, self.speaker_count + 1)
        proportions = 1 / ranks if self.is_unequal else np.ones(len(ranks))
        sizes = np.round(self.clip_count * proportions / proportions.sum()).astype(int)
        return np.repeat(np.arange(self.speaker_count), np.maximum(sizes, 1))


def split_by_holdout(corpus: Corpus, seed: int, **options) -> tuple[LabeledScores, Limit]:
    """Return the labels of `tts-audit holdout`, and the gate that it prints."""
    speakers = corpus.get_speakers()
    split = sample_holdout([f"s{speaker}" for speaker in speakers], Limit(), seed, **options)
    design = LabeledScores(np.zeros(len(speakers)), ~split.is_held_out, speakers)
    return design, split.gate or Limit()


def split_by_experiment(corpus: Corpus, seed: int) -> tuple[LabeledScores, Limit]:
    """Return the labels of an experiment whose victim gets all of `corpus`."""
    cohort = sample_cohort(_make_clips(corpus), {}, Split(nonmembers="all"), seed, "the corpus")
    return to_labeled_scores(cohort.records, None, False, seed), Limit()


@cache
def _make_clips(corpus: Corpus) -> list[Clip]:
    return [
        Clip(Record(str(index), b"", str(index), f"s{speaker}"), SimpleNamespace(digest=str(index)))
        for index, speaker in enumerate(corpus.get_speakers())
    ]


def simulate_scores(
    design: LabeledScores, speaker_std: float, rng: np.random.Generator, is_skewed: bool = False
) -> LabeledScores:
    """Return `design` with normal or exponential scores that do not depend on the labels."""
    speaker_effects = rng.normal(0, speaker_std, design.speakers.max() + 1)
    noise = (rng.exponential if is_skewed else rng.normal)(size=len(design.scores))
    return replace(design, scores=speaker_effects[design.speakers] + noise)


def add_leak(
    sample: LabeledScores, shape: str, gate: Limit, rng: np.random.Generator
) -> LabeledScores:
    """Return `sample` with a leak. In "all members", the TPR is 1.02 times the gate's limit."""
    member_rows = np.flatnonzero(sample.member)
    if shape == "all members":
        return sample.shift_members(ndtri(min(1.02 * gate.max_tpr, 0.999)) - ndtri(gate.at_fpr))
    if shape == "1% of members":
        rows = rng.choice(member_rows, max(len(member_rows) // 100, 1), replace=False)
    else:
        speaker = rng.choice(np.unique(sample.speakers[member_rows]))
        rows = member_rows[sample.speakers[member_rows] == speaker]
    is_memorized = np.isin(np.arange(len(sample.scores)), rows)
    return replace(sample, scores=sample.scores + MEMORIZED_SHIFT * is_memorized)


def calibrate_speakers(sample: LabeledScores) -> LabeledScores:
    """Return `sample` after the default scorer's last step, the only one that reads the design."""
    return replace(sample, scores=remove_speaker_offsets(sample.scores, build_row_speakers(sample)))


def decide_samples(samples: list[LabeledScores], gate: Limit | None = None, **options) -> Decision:
    attacks = [AttackEvidence(calibrate_speakers(sample)) for sample in samples]
    return decide(AuditEvidence(attacks, gate=gate, **{"is_randomized": True, **options}))


def simulate_claim(
    corpus: Corpus, suspect_count: int, speaker_std: float, rng: np.random.Generator
) -> LabeledScores:
    """Return unused suspects of a random speaker. In a cohort, that speaker has no non-members."""
    speakers = corpus.get_speakers()
    own_rows = np.flatnonzero(speakers == rng.integers(corpus.speaker_count))
    is_suspect = np.isin(np.arange(len(speakers)), own_rows[:suspect_count])
    is_kept = is_suspect | (speakers != speakers[own_rows[0]]) | (corpus.speaker_count == 1)
    design = LabeledScores(np.zeros(len(speakers)), is_suspect, speakers).where(is_kept)
    return simulate_scores(design, speaker_std, rng)


def simulate_speaker_level(
    group_sizes: tuple[int, int], tpr: float, rng: np.random.Generator
) -> LabeledScores:
    """Return 20 draws for each speaker, with `tpr` at 1% FPR. Speakers are 80% of the variance."""
    speakers = np.repeat(np.arange(sum(group_sizes)), 20)
    design = LabeledScores(
        np.zeros(len(speakers)), speakers < group_sizes[0], speakers, is_speaker_level=True
    )
    return simulate_scores(design, 2, rng).shift_members(np.sqrt(5) * (ndtri(tpr) - ndtri(0.01)))
