"""The floating-point type in which alignment positions are stored."""

import numpy as np

from tts_audit.api.attack import Floats
from tts_audit.runtime.store import Entry

MAX_FLOAT16_POSITION = 1024
"""A position is a multiple of half a frame. float16 represents those exactly below this value."""


def compact_positions(positions: Floats) -> Floats:
    """Return `positions` as float16 if all are below `MAX_FLOAT16_POSITION`, else as float32."""
    fits_float16 = positions.max(initial=0) < MAX_FLOAT16_POSITION
    return positions.astype(np.float16 if fits_float16 else np.float32)


def has_rounded_positions(entry: Entry) -> bool:
    """Return whether `entry` holds positions beyond float16's exact range, as 0.2.0 wrote them."""
    positions = entry.get("position")
    if positions is None or positions.dtype != np.float16:
        return False
    return bool(positions.max(initial=0) >= MAX_FLOAT16_POSITION)
