"""F5-TTS's audio format and its limits on clip duration."""

from tts_audit import Limits

SAMPLE_RATE = 24_000
HOP_LENGTH = 256
REFERENCE_LIMITS = Limits(shortest=0.3, longest=12)
TRAINING_LIMITS = Limits(shortest=0.3, longest=30)
