"""Backends that accept a text and no reference clip."""

from typing import ClassVar

import numpy as np
import pytest

from tts_audit import Audio, Backend, InputError, Synthesizer, derive_seed
from tts_audit.audit import check


class TextOnlyBackend(Backend, Synthesizer):
    name = "text-only"
    requests: ClassVar[list] = []

    model_id: int = 0

    accepts = property(lambda self: "text")
    ignores_seeds = property(lambda self: True)

    def load(self):
        return self

    def speak(self, prompt, seeds):
        self.requests.extend((self.model_id, prompt) for _ in seeds)
        rng = np.random.default_rng(derive_seed(prompt.text, self.model_id))
        return [Audio(rng.normal(0, 0.1, 4000).astype(np.float32), 8000)] * len(seeds)


@pytest.fixture
def data(write_clips):
    TextOnlyBackend.requests.clear()
    same_texts = {"text": lambda _, clip_index: f"Sentence {clip_index}."}
    return {
        "members": write_clips("in", range(3), range(4), **same_texts)[0],
        "nonmembers": write_clips("out", range(3, 6), range(4), **same_texts)[0],
    }


def test_each_text_is_sent_once_without_reference(run_audit, data):
    _, scores = run_audit(target=TextOnlyBackend(), data=data)
    assert len(scores) == 24
    assert sorted(prompt.text for _, prompt in TextOnlyBackend.requests) == [
        f"Sentence {n}." for n in range(4)
    ]
    assert {(len(p.reference.samples), p.reference_text) for _, p in TextOnlyBackend.requests} == {
        (0, "")
    }


@pytest.mark.parametrize(
    "options",
    [
        {"attacks": [{"query": "continuation"}]},
        {"attacks": [{"query": "partial-reference"}]},
        {"attacks": [{"scorer": {"name": "calibrated", "queries": ["audio-perturbation"]}}]},
        {"defenses": ["noise"]},
        {"defenses": ["truncation"]},
    ],
)
def test_components_that_need_reference_are_rejected(options, data):
    with pytest.raises(InputError, match="reference clip") as error:
        check({"target": TextOnlyBackend(), "data": data, **options})
    assert error.value.code == "invalid_config"


def test_reference_models_calibrate_and_serve_as_controls(run_audit, data):
    results, _ = run_audit(
        target=TextOnlyBackend(),
        references=[TextOnlyBackend(model_id=1), TextOnlyBackend(model_id=2)],
        data=data,
        attacks=[{"extractor": "mel"}],
    )
    assert results["results"][0]["method"] == "calibrated on non-members and reference models"
    assert [c["name"] for c in results["controls"]] == ["blind", "reference", "reference"]
    assert (
        sorted(model_id for model_id, _ in TextOnlyBackend.requests) == [0] * 4 + [1] * 4 + [2] * 4
    )
