"""Times DTW of 24 layers, 200 by 210 frames and 1024 dimensions, against other libraries.

Needs `pip install librosa dtw-python dtaidistance`. Those compute the paths only. The
matrix product is a lower bound.
"""

import dtw
import librosa
import torch
from common import measure_best_time, print_table
from dtaidistance import dtw_ndim

import tts_audit

torch.manual_seed(0)
# Speech features drift, and a generation follows its original unevenly.
target = torch.randn(24, 200, 1024).cumsum(1).sin()
positions = torch.rand(210).cumsum(0)
generation = target[:, (199 * positions / positions[-1]).long()] + 0.5 * torch.randn(24, 210, 1024)
pairs = list(zip(target.numpy(), generation.numpy(), strict=True))
normalized_pairs = [
    [torch.nn.functional.normalize(x.double()).numpy() for x in pair]
    for pair in zip(target, generation, strict=True)
]
aligner = tts_audit.create("aligner", "dtw")

times = {
    "tts-audit, with the warping and the similarities": measure_best_time(
        lambda: aligner.align(target, [generation]), 30
    ),
    "The bare batched matrix product": measure_best_time(lambda: target @ generation.mT, 30),
    "librosa": measure_best_time(
        lambda: [librosa.sequence.dtw(a.T, b.T, metric="cosine") for a, b in pairs], 3
    ),
    "dtw-python": measure_best_time(
        lambda: [dtw.dtw(a, b, "cosine", "symmetric1") for a, b in pairs], 3
    ),
    "dtaidistance": measure_best_time(
        lambda: [dtw_ndim.warping_paths_fast(a, b) for a, b in normalized_pairs], 3
    ),
}
aligner_seconds = next(iter(times.values()))
print_table(
    ["Method", "ms", "Times ours"],
    (
        [method, f"{1000 * seconds:.1f}", f"{seconds / aligner_seconds:.2f}"]
        for method, seconds in times.items()
    ),
)
