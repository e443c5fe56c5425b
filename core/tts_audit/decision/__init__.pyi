from .bounds import extrapolate_tpr, get_measured_fpr, select_comparisons
from .inputs import AdjustedScores, Limit
from .leak import MAX_EQUIVALENT_AUC
from .limit import MIN_SPEAKER_LEVEL_SIZE, is_speaker_level_too_small, lacks_comparable_speakers
from .outputs import CheckReason, Decision, LimitCheck, Qualifier
from .verdicts import Verdict, combine_verdicts

__all__ = [
    "MAX_EQUIVALENT_AUC",
    "MIN_SPEAKER_LEVEL_SIZE",
    "AdjustedScores",
    "CheckReason",
    "Decision",
    "Limit",
    "LimitCheck",
    "Qualifier",
    "Verdict",
    "combine_verdicts",
    "extrapolate_tpr",
    "get_measured_fpr",
    "is_speaker_level_too_small",
    "lacks_comparable_speakers",
    "select_comparisons",
]
