"""Converts the losses that users' functions return."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tts_audit.api.attack import Floats
from tts_audit.api.losses import Arrays


def convert_to_losses(value: Any) -> Arrays:
    """Return `value` as flat arrays by part, or raise `ValueError`.

    `value` is a number, an array or tensor by frame, or a mapping from part names to those.
    """
    parts = value if isinstance(value, Mapping) else {"loss": value}
    if not parts:
        raise ValueError("is an empty dict; give at least one part of the loss")
    return {str(name): _convert_part(part) for name, part in parts.items()}


def _convert_part(value: Any) -> Floats:
    if hasattr(value, "detach"):
        value = value.detach().double().cpu()
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):  # A sequence of unequal parts, or of tensors on a GPU.
        array = np.asarray(None)
    if array.dtype.kind not in "fiu" or isinstance(value, tuple):
        raise ValueError("is not a loss; give a float, an array by frame, or a dict of those")
    return array.astype(float).ravel()
