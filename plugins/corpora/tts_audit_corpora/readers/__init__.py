"""Corpus readers, one for each layout."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tts_audit import Corpus


def list_readers() -> "list[type[Corpus]]":
    """Return the readers. They are imported here, so that importing this package is fast."""
    from tts_audit_corpora.readers.audiofolder import AudioFolder
    from tts_audit_corpora.readers.commonvoice import CommonVoice
    from tts_audit_corpora.readers.directory import Directory
    from tts_audit_corpora.readers.huggingface import HuggingFace
    from tts_audit_corpora.readers.in_memory import InMemory
    from tts_audit_corpora.readers.kaldi import Kaldi
    from tts_audit_corpora.readers.lhotse import Lhotse
    from tts_audit_corpora.readers.libri import LibriSpeech, LibriTTS
    from tts_audit_corpora.readers.manifest import Manifest
    from tts_audit_corpora.readers.openslr83 import OpenSLR83
    from tts_audit_corpora.readers.training_lists import F5, XTTS, LJSpeech, NeMo
    from tts_audit_corpora.readers.vctk import VCTK

    return [
        Manifest,
        F5,
        XTTS,
        LJSpeech,
        NeMo,
        AudioFolder,
        CommonVoice,
        HuggingFace,
        InMemory,
        Kaldi,
        Lhotse,
        VCTK,
        OpenSLR83,
        LibriSpeech,
        LibriTTS,
        Directory,
    ]
