"""Every standard component passes the contract checks of `tts_audit.testing`."""

import pytest

import tts_audit_standard as standard
from tts_audit import create
from tts_audit.testing import check_contract
from tts_audit_standard.function import Function

WHISPER = {"name": "whisper", "model": "openai/whisper-tiny"}
SLOW_COMPONENTS = {"continuation", "partial-reference", "whisper", "wavlm-ecapa"}
"""They load released models, or import F5-TTS."""


def list_parameters(hook, *prefix):
    """Return a test parameter `(*prefix, name)` for each component that `hook` registers."""
    return [
        pytest.param(
            *prefix, cls.name, marks=[pytest.mark.slow] if cls.name in SLOW_COMPONENTS else []
        )
        for cls in hook()
    ]


@pytest.fixture(scope="module")
def records():
    return create("corpus", {"format": "generated", "speakers": 2, "sentences": 1}).read().records


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        *list_parameters(standard.register_queries, "query"),
        *list_parameters(standard.register_aligners, "aligner"),
        *list_parameters(standard.register_scorers, "scorer"),
        *list_parameters(standard.register_defenses, "defense"),
        pytest.param("segmenter", "ctc", marks=pytest.mark.slow),
        pytest.param("transcriber", WHISPER, marks=pytest.mark.slow),
    ],
)
def test_component_passes_contract(kind, spec, records):
    if spec == "lstm":  # The contract does not depend on how long it trains.
        spec = {"name": "lstm", "epochs": 3}
    check_contract(create(kind, spec), records)


@pytest.mark.parametrize("name", list_parameters(standard.register_extractors))
def test_extractor_passes_contract(name, save_tiny_model, request):
    spec_factories = {
        "whisper": lambda: WHISPER,
        "wavlm": lambda: save_tiny_model(name)[-1],
        "wav2vec2": lambda: save_tiny_model(name)[-1],
        "ecapa": lambda: {"model": str(request.getfixturevalue("speechbrain_directory"))},
        "wavlm-ecapa": lambda: {"model": request.getfixturevalue("unispeech")[1]},
    }
    check_contract(create("extractor", {**spec_factories.get(name, dict)(), "name": name}))


def test_function_infers_options_only_from_callable():
    assert Function.infer_options(len) == {"speak": len}
    assert Function.infer_options("mini") is None
