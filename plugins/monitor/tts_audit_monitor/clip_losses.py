"""Computes the loss of each clip, and encodes losses for a trainer's checkpoint."""

import base64
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from tts_audit import (
    Arrays,
    InputError,
    are_losses_finite,
    convert_to_losses,
    derive_seed,
    seed_everything,
)

LossFunction = Callable[[Any, Any], Iterable[Any]]
"""Takes a model and a batch, and returns a loss for each clip, as `evaluate_losses` takes it."""
STORED_DTYPE = "<f4"


class Clips(Protocol):
    """A list or a map-style dataset."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def compute_clip_losses(
    compute_losses: LossFunction, model: Any, clips: Clips, batch_size: int, seed: int
) -> list[Arrays]:
    """Return the losses of `clips`. A batch gets the same noise in every call with `seed`."""
    losses = []
    for start in range(0, len(clips), batch_size):
        seed_everything(derive_seed(seed, start))
        batch = [clips[index] for index in range(start, min(start + batch_size, len(clips)))]
        losses += _convert_output(compute_losses(model, batch), len(batch))
    return losses


def _convert_output(output: Any, clip_count: int) -> list[Arrays]:
    is_scalar = getattr(output, "ndim", 1) == 0 or not isinstance(output, Iterable)
    items = [] if is_scalar or isinstance(output, Mapping) else list(output)
    if len(items) != clip_count:
        raise InputError(
            f"compute_losses must return a list or a tensor with one loss for each of the "
            f"{clip_count} clips of its batch. Do not average over the batch.",
            "invalid_losses",
        )
    try:
        return [convert_to_losses(item) for item in items]
    except ValueError as error:
        raise InputError(f"An item from compute_losses {error}.", "invalid_losses") from None


def count_nonfinite(losses: Iterable[Arrays]) -> int:
    """Return the number of clips with a part that is empty, NaN or infinite."""
    return sum(not are_losses_finite(parts) for parts in losses)


def encode_losses(losses: Arrays) -> dict[str, str]:
    """Return each part as Base64 of float32. In indented JSON, a list takes a line per frame."""
    return {
        name: base64.b64encode(part.astype(STORED_DTYPE).tobytes()).decode()
        for name, part in losses.items()
    }


def decode_losses(encoded: dict[str, str]) -> Arrays:
    return {
        name: np.frombuffer(base64.b64decode(text), STORED_DTYPE) for name, text in encoded.items()
    }
