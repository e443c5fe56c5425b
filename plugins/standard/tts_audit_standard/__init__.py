"""The paper's attack, a stronger calibrated attack, and early stopping.

Each hook imports its own components, so that importing this package is fast.
"""

from typing import TYPE_CHECKING

from tts_audit import hookimpl
from tts_audit_standard.defaults import get_defaults, register_install_hints, register_templates

if TYPE_CHECKING:
    from tts_audit import (
        Aligner,
        Backend,
        Bins,
        Defense,
        Extractor,
        Probe,
        Query,
        Scorer,
        Segmenter,
        Transcriber,
    )

hooks_version = 1

__all__ = [
    "get_defaults",
    "register_aligners",
    "register_backends",
    "register_defenses",
    "register_extractors",
    "register_install_hints",
    "register_probes",
    "register_queries",
    "register_scorers",
    "register_segmenters",
    "register_slices",
    "register_templates",
    "register_transcribers",
]


@hookimpl
def register_aligners() -> "list[type[Aligner]]":
    from tts_audit_standard.aligners import Dtw, Pad, Shift, Stretch

    return [Dtw, Shift, Stretch, Pad]


@hookimpl
def register_backends() -> "list[type[Backend]]":
    from tts_audit_standard.function import Function

    return [Function]


@hookimpl
def register_defenses() -> "list[type[Defense]]":
    from tts_audit_standard.early_stopping import EarlyStopping

    return [EarlyStopping]


@hookimpl
def register_extractors() -> "list[type[Extractor]]":
    from tts_audit_standard.extractors.pretrained import Wav2Vec2, WavLM, Whisper
    from tts_audit_standard.extractors.spectral import Contours, Mel, Mfcc
    from tts_audit_standard.speaker_embeddings.extractors import Ecapa, WavlmEcapa

    return [WavLM, Wav2Vec2, Whisper, Mel, Mfcc, Contours, Ecapa, WavlmEcapa]


@hookimpl
def register_probes() -> "list[type[Probe]]":
    from tts_audit_standard.probes.both import Both
    from tts_audit_standard.probes.loss import Loss
    from tts_audit_standard.probes.similarity import Similarity

    return [Similarity, Loss, Both]


@hookimpl
def register_queries() -> "list[type[Query]]":
    from tts_audit_standard.queries.excerpts import Continuation, PartialReference
    from tts_audit_standard.queries.perturbations import AudioPerturbation, TextPerturbation
    from tts_audit_standard.queries.recitation import OtherReference, Recitation

    return [
        Recitation,
        Continuation,
        PartialReference,
        AudioPerturbation,
        TextPerturbation,
        OtherReference,
    ]


@hookimpl
def register_scorers() -> "list[type[Scorer]]":
    from tts_audit_standard.scorers.calibrated import Calibrated
    from tts_audit_standard.scorers.lstm import Lstm
    from tts_audit_standard.scorers.untrained import Cosine, Mean

    return [Cosine, Mean, Lstm, Calibrated]


@hookimpl
def register_segmenters() -> "list[type[Segmenter]]":
    from tts_audit_standard.speech.ctc import CTC

    return [CTC]


@hookimpl
def register_transcribers() -> "list[type[Transcriber]]":
    from tts_audit_standard.speech.whisper import Whisper

    return [Whisper]


@hookimpl
def register_slices() -> "dict[str, Bins]":
    from tts_audit_standard.slices import build_slices

    return build_slices()
