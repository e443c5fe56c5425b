"""Averages a noisy loss over several passes."""

from collections.abc import Sequence

import numpy as np

from tts_audit import (
    Arrays,
    AuditError,
    Floats,
    LossModel,
    LossRequest,
    Unusable,
    are_losses_finite,
    derive_seed,
)

MIN_REPEATED_CLIP_COUNT = 8
"""A loss counts as deterministic once this many clips, and all so far, had it under two seeds."""


class AveragedLossModel(LossModel):
    """Averages the losses of `model` over `pass_count` seeds, unless they ignore the seed."""

    def __init__(self, model: LossModel, pass_count: int) -> None:
        self._model = model
        self._pass_count = pass_count
        self._repeated_clip_count = 0
        self._depends_on_seed = False
        self._part_names: set[str] = set()
        self.batch_size = model.batch_size

    def compute_losses(self, requests: Sequence[LossRequest]) -> list[Arrays | Unusable]:
        passes = [self._run_pass(requests, 0)]
        if self._pass_count > 1 and self._repeated_clip_count < MIN_REPEATED_CLIP_COUNT:
            passes.append(self._run_pass(requests, 1))
            self._compare_passes(*passes)
        if self._depends_on_seed:
            passes += [self._run_pass(requests, n) for n in range(len(passes), self._pass_count)]

        outputs: list[Arrays | Unusable] = []
        for clip_passes in zip(*passes, strict=True):
            rejections = (losses for losses in clip_passes if isinstance(losses, Unusable))
            outputs.append(next(rejections, None) or average_passes(clip_passes))
        return outputs

    def close(self) -> None:
        self._model.close()

    def _run_pass(self, requests: Sequence[LossRequest], index: int) -> Sequence[Arrays | Unusable]:
        seeded = [request._replace(seed=derive_seed(request.seed, index)) for request in requests]
        outputs = self._model.compute_losses(seeded)
        for losses in outputs:
            if isinstance(losses, Unusable) or not are_losses_finite(losses):
                continue
            self._part_names = self._part_names or set(losses)
            if set(losses) != self._part_names:
                raise AuditError(
                    f"The loss has the parts {sorted(self._part_names)} for one clip, and "
                    f"{sorted(losses)} for another. Return the same keys for every clip.",
                    code="invalid_return_value",
                )
        return outputs

    def _compare_passes(self, *passes: Sequence[Arrays | Unusable]) -> None:
        for first, second in zip(*passes, strict=True):
            if isinstance(first, Unusable) or isinstance(second, Unusable):
                continue
            if not (are_losses_finite(first) and are_losses_finite(second)):
                continue
            self._depends_on_seed |= not all(_is_close(first[k], second[k]) for k in first)
            self._repeated_clip_count += not self._depends_on_seed


def average_passes(passes: Sequence[Arrays]) -> Arrays:
    """Return each part's mean over `passes`. A part whose length varies becomes one number."""
    averages = {}
    for name in passes[0]:
        arrays = [losses.get(name, np.array([np.nan])) for losses in passes]
        if len({array.shape for array in arrays}) > 1:
            arrays = [array.mean(keepdims=True) for array in arrays]
        averages[name] = np.mean(arrays, 0)
    return averages


def _is_close(first: Floats, second: Floats) -> bool:
    """Return whether two losses are equal up to the rounding that varies between calls on a GPU."""
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-5, atol=1e-7)
