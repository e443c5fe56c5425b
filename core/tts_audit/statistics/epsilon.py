"""A lower bound on epsilon from one training run with randomized membership."""

import numpy as np
from scipy.special import logit

from tts_audit.statistics.figures import Epsilon
from tts_audit.statistics.hypothesis_tests import compute_speaker_means
from tts_audit.statistics.labeled_scores import ALPHA, LabeledScores
from tts_audit.statistics.rates import clopper_pearson

GUESS_FRACTIONS = (0.1, 0.02, 0.05, 0.2, 0.3, 0.4, 0.5)
"""The candidate fractions of the units to predict as members. The first is the default."""


def compute_epsilon_bound(
    sample: LabeledScores, shadow: LabeledScores | None, alpha: float = ALPHA
) -> Epsilon | None:
    """Return a lower bound on epsilon with the one-sided error rate `alpha`.

    The number of guesses is fixed on `shadow` or in advance, never on the scores of `sample`.
    """
    units, fraction = _select_randomized_units(sample.merge_units()), GUESS_FRACTIONS[0]
    if not units.has_both_groups:
        return None
    if shadow and (shadow_units := _select_randomized_units(shadow)).has_both_groups:
        fraction = max(
            GUESS_FRACTIONS,
            key=lambda fraction: _compute_bound(shadow_units, fraction, alpha)["lower_bound"],
        )
    return _compute_bound(units, fraction, alpha)


def _select_randomized_units(sample: LabeledScores) -> LabeledScores:
    """Return the units of `sample` whose membership was randomized independently.

    At the record level, these are the records of the speakers who were trained on.
    """
    if sample.is_speaker_level:
        return compute_speaker_means(sample)[0]
    return sample.where(np.isin(sample.speakers, sample.speakers[sample.member]))


def _compute_bound(units: LabeledScores, fraction: float, alpha: float) -> Epsilon:
    """Return the bound from predicting the top `fraction` of `units` as members.

    Under epsilon-DP, a prediction raises the odds of membership by a factor of at most e^epsilon.
    """
    guess_count = max(round(fraction * len(units.scores)), 1)
    # Non-members come first among ties, so the rows' order can't favor the attack.
    guessed_rows = np.lexsort((units.member, -units.scores))[:guess_count]
    correct_count = int(units.member[guessed_rows].sum())
    precision = clopper_pearson(correct_count, guess_count, 2 * alpha)[0]
    # Identifying a record's speaker is no leak, so the prior is that speaker's member fraction.
    strata = np.zeros_like(units.speakers) if units.is_speaker_level else units.speakers
    member_fractions = np.bincount(strata, units.member)[strata] / np.bincount(strata)[strata]
    prior = member_fractions[guessed_rows].mean()
    return {
        "lower_bound": max(float(logit(precision) - logit(prior)), 0.0),
        "unit": "speaker" if units.is_speaker_level else "record",
        "guesses": guess_count,
        "correct": correct_count,
    }
