from .figures import Curve, Interval
from .hypothesis_tests import select_design
from .labeled_scores import (
    ALPHA,
    MIN_SPEAKER_COUNT,
    BoolArray,
    IndexArray,
    LabeledScores,
    encode_speakers,
    standardize,
)
from .power import check_fpr_resolution, get_unit_name
from .rates import LOW_FPR, compute_rates
from .roc import Roc
from .tpr_bounds import TprEstimator

__all__ = [
    "ALPHA",
    "LOW_FPR",
    "MIN_SPEAKER_COUNT",
    "BoolArray",
    "Curve",
    "IndexArray",
    "Interval",
    "LabeledScores",
    "Roc",
    "TprEstimator",
    "check_fpr_resolution",
    "compute_rates",
    "encode_speakers",
    "get_unit_name",
    "select_design",
    "standardize",
]
