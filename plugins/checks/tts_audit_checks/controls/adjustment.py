"""Removes from scores all that can be predicted without the audited model."""

from dataclasses import replace

import numpy as np

from tts_audit import Floats
from tts_audit.statistics import LabeledScores, standardize

RIDGE_PENALTIES = np.array([1, 10, 100, 1e3, 1e5])


def residualize_scores(sample: LabeledScores, features: Floats, controls: Floats) -> LabeledScores:
    """Return `sample` minus what the clips' `features` and the `controls`' scores predict.

    The first column of `controls` is the blind control. It was fitted on the labels, so it is no
    input of the ridge regression, which could otherwise recover them and remove a real leak.
    The regression gets no labels. So it removes whatever could be either a difference between the
    groups or a leak, and the more the groups differ the less remains.
    """
    from sklearn.linear_model import LinearRegression, Ridge
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    inputs = standardize(np.hstack([features, controls[:, 1:]]))
    targets = np.tile(sample.scores[:, None], len(RIDGE_PENALTIES))  # A column for each penalty.
    # The folds keep speakers whole, so the regression can't remove a speaker by identifying it.
    folds = PredefinedSplit(sample.assign_folds())
    predictions = sample.scores.mean()
    if folds.get_n_splits() > 1:
        predictions = cross_val_predict(
            Ridge(RIDGE_PENALTIES, solver="svd"), inputs, targets, cv=folds
        )
    residuals = targets - predictions
    best = residuals[:, np.square(residuals).mean(0).argmin()]
    # The penalty leaves some of every input, and the controls are few enough to need none.
    return replace(sample, scores=best - LinearRegression().fit(controls, best).predict(controls))
