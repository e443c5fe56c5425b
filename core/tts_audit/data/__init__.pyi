from .audio_scan import iter_audio_stats
from .audio_stats import HOP_LENGTH, RATE, compute_audio_stats
from .cohort import GROUP_NAMES, Row, group_by_speaker, shuffle_by_hash, to_labeled_scores
from .corpus_scan import CorpusScan, ListedRow, scan_corpus
from .groups import ClipGroups
from .speaker_sampling import SpeakerSampler
from .spectral_peaks import BIN_COUNT, Peaks

__all__ = [
    "BIN_COUNT",
    "GROUP_NAMES",
    "HOP_LENGTH",
    "RATE",
    "ClipGroups",
    "CorpusScan",
    "ListedRow",
    "Peaks",
    "Row",
    "SpeakerSampler",
    "compute_audio_stats",
    "group_by_speaker",
    "iter_audio_stats",
    "scan_corpus",
    "shuffle_by_hash",
    "to_labeled_scores",
]
