"""The kinds of component."""

from tts_audit.api.attack import Aligner, Extractor, Query, Scorer
from tts_audit.api.backend import Backend
from tts_audit.api.component import Component
from tts_audit.api.defense import Defense
from tts_audit.api.executor import Executor
from tts_audit.api.inputs import Corpus, Segmenter, Transcriber
from tts_audit.api.probe import Probe

KINDS: dict[str, tuple[type[Component], str]] = {
    "backend": (Backend, "register_backends"),
    "probe": (Probe, "register_probes"),
    "query": (Query, "register_queries"),
    "extractor": (Extractor, "register_extractors"),
    "aligner": (Aligner, "register_aligners"),
    "scorer": (Scorer, "register_scorers"),
    "defense": (Defense, "register_defenses"),
    "corpus": (Corpus, "register_corpora"),
    "transcriber": (Transcriber, "register_transcribers"),
    "segmenter": (Segmenter, "register_segmenters"),
    "executor": (Executor, "register_executors"),
}
"""Each kind of component, with its base class and its hook."""
