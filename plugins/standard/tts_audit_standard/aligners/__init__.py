"""The paper's modified DTW, and three simpler aligners as baselines."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tts_audit import Aligner, Alignment

if TYPE_CHECKING:
    from torch import Tensor


class Dtw(Aligner):
    """Exact dynamic time warping in each layer, onto the original's time axis (equations 6-8)."""

    name = "dtw"
    thread_safe = True

    def align(self, target: "Tensor", generations: Sequence["Tensor"]) -> Alignment:
        from tts_audit_standard.aligners.warping import align_with_dtw

        return align_with_dtw(target, generations)


class Shift(Aligner):
    """Shifts the generation by the time offset that maximizes its similarity to the original."""

    name = "shift"
    thread_safe = True

    def align(self, target: "Tensor", generations: Sequence["Tensor"]) -> Alignment:
        from tts_audit_standard.aligners import rigid

        return rigid.align_frames(target, generations, rigid.map_by_shift)


class Stretch(Aligner):
    """Scales the generation linearly in time to the original's length."""

    name = "stretch"
    thread_safe = True

    def align(self, target: "Tensor", generations: Sequence["Tensor"]) -> Alignment:
        from tts_audit_standard.aligners import rigid

        return rigid.align_frames(target, generations, rigid.map_by_stretch)


class Pad(Aligner):
    """No alignment: truncates or zero-pads the generation to the original's length."""

    name = "pad"
    thread_safe = True

    def align(self, target: "Tensor", generations: Sequence["Tensor"]) -> Alignment:
        from tts_audit_standard.aligners import rigid

        return rigid.align_frames(target, generations, rigid.map_identically)
