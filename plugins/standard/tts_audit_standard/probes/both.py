"""The probe that combines generations and losses."""

from tts_audit_standard.probes.loss import Loss
from tts_audit_standard.probes.similarity import Similarity


class Both(Similarity, Loss):
    """Collects the evidence of `similarity` and of `loss`, to be scored together."""

    name = "both"
