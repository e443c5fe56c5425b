"""XTTS-v2's input sample rate and its limits on clips."""

from tts_audit import Limits

SAMPLE_RATE = 22_050
# Generation stops after 602 tokens, just under 28 s, so a longer clip could not be reproduced.
REFERENCE_LIMITS = Limits(shortest=0.33, longest=27, characters=250)
TRAINING_LIMITS = Limits(shortest=0.5, longest=11)
