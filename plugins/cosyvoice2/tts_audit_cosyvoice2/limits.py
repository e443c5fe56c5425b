"""CosyVoice2's limits on clip duration."""

from tts_audit import Limits

REFERENCE_LIMITS = Limits(shortest=0.1, longest=30.0)
"""The speech tokenizer rejects longer clips."""
TRAINING_LIMITS = Limits(shortest=1.0, longest=30.0)
