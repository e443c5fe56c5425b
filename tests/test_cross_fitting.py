"""A scorer can't read the labels of the rows that it scores."""

from dataclasses import replace

import numpy as np
import pytest

from tts_audit import Needs, Rows, Scorer, Scores
from tts_audit.pipeline.score.cross_fitting import assign_cross_fitting_folds, cross_fit_scores
from tts_audit.statistics.labeled_scores import LabeledScores


class SideChannelScorer(Scorer):
    """Ignores the evidence, and scores by a property that once revealed the label."""

    name = "side-channel"
    needs = property(lambda self: Needs(base="optional"))

    channel: str

    def summarise(self, evidence):
        return 0.0

    def score(self, audited, shadow, seed):
        channels = {
            "labels": np.isnan(audited.member),
            "order": -np.arange(len(audited.member)),
        }
        return Scores(channels[self.channel].astype(float), self.channel)


@pytest.mark.parametrize("has_base", [False, True])
def test_side_channel_scorer_gets_chance_auc(run_audit, echo_backend, write_clips, has_base):
    data = {
        "members": write_clips("in", range(6), range(4))[0],
        "nonmembers": write_clips("out", range(6), range(4, 8))[0],
    }
    attacks = [
        {
            "name": channel,
            "extractor": "mel",
            "repeats": 1,
            "scorer": SideChannelScorer(channel=channel),
        }
        for channel in ("labels", "order")
    ]
    base = {"base": echo_backend(memorized_texts=("",))} if has_base else {}
    results, _ = run_audit(
        target=echo_backend(), **base, data=data, attacks=attacks, controls=False
    )
    labels_auc, order_auc = (result["auc"] for result in results["results"])
    assert labels_auc == 0.5
    assert 0.25 < order_auc < 0.75  # Three standard deviations of a random order.


def build_rows(sample):
    row_count = len(sample.member)
    folds = assign_cross_fitting_folds(sample)
    return Rows([0] * row_count, np.zeros((row_count, 1)), folds, np.full(row_count, np.nan))


@pytest.mark.parametrize("speaker_count", [3, 20])
def test_known_label_count_does_not_reveal_suspect(speaker_count):
    speakers = np.arange(speaker_count).repeat(4)
    sample = LabeledScores(np.zeros(len(speakers)), speakers == 1, speakers)

    def count_known(rows):
        is_known = rows.member == 0
        known_of_speaker = np.bincount(speakers, is_known)[speakers]
        return Scores(is_known.sum() - known_of_speaker, "")

    scores = cross_fit_scores(count_known, build_rows(sample), ~sample.member, seed=0).audited
    assert len(set(scores)) == 1
    assert scores[0] > 0


@pytest.mark.parametrize("speaker_count", [2, 12])
def test_folds_are_invariant_to_permuted_labels(speaker_count):
    speakers = np.arange(speaker_count).repeat(6)
    sample = LabeledScores(np.zeros(len(speakers)), np.arange(len(speakers)) % 6 < 2, speakers)
    permuted = replace(sample, member=np.roll(sample.member, 3))
    np.testing.assert_array_equal(build_rows(sample).folds, build_rows(permuted).folds)
