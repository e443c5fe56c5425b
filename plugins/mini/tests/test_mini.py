import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tts_audit import Audio, InputError, Prompt, Training, create
from tts_audit_mini.spectra import compute_log_mel, invert_log_mel
from tts_audit_mini.training import search_monotonic_alignment

CORPUS = {"format": "generated", "speakers": 2, "sentences": 2}


@pytest.fixture(scope="module")
def records():
    return create("corpus", CORPUS).read().records


def test_corpus_is_deterministic_for_each_seed(records):
    def read_sources(spec):
        return [record.source for record in create("corpus", spec).read().records]

    assert read_sources(CORPUS) == [record.source for record in records]
    assert len({*read_sources(CORPUS), *read_sources(CORPUS | {"seed": 1})}) == 8


@given(st.integers(0, 999), st.integers(1, 4), st.integers(0, 4))
def test_alignment_search_matches_brute_force(seed, tokens, extra_frames):
    frames = tokens + extra_frames
    cost = np.random.default_rng(seed).random((frames, tokens), np.float32)
    candidates = [
        np.diff([0, *cuts, frames]) for cuts in itertools.combinations(range(1, frames), tokens - 1)
    ]

    def compute_path_cost(durations):
        return cost[np.arange(frames), np.repeat(np.arange(tokens), durations)].sum()

    expected = min(candidates, key=compute_path_cost)
    assert search_monotonic_alignment(cost).tolist() == expected.tolist()


def test_vocoder_reconstructs_log_mel(records):
    mel = compute_log_mel(records[0].audio())
    (audio,) = invert_log_mel(mel[None], [torch.Generator().manual_seed(0)])
    assert np.corrcoef(compute_log_mel(audio).flatten(), mel.flatten())[0, 1] > 0.95


def test_batch_loss_lies_between_unpadded_losses(records):
    trainee = create("backend", "mini").load_for_training()
    short = trainee.example(records[0], records[0].audio().cut(0, 1))
    long = trainee.example(records[0], records[0].audio())
    low, high = sorted(trainee.loss([example]).item() for example in (short, long))
    assert low - 1e-4 <= trainee.loss([short, long]).item() <= high + 1e-4


def test_training_reduces_distance_to_recording(records, tmp_path):
    backend, record = create("backend", "mini"), records[0]
    training = Training(backend.load_for_training(), backend.recipe, records)
    list(training.run())
    training.trainee.save(tmp_path)
    audio = record.audio()
    prompt = Prompt(record.text, audio, record.text)
    before, after = (
        (compute_log_mel(model.load().speak(prompt, [0])[0]) - compute_log_mel(audio)).abs().mean()
        for model in (backend, backend.tuned(tmp_path))
    )
    assert after < 0.8 * before


def test_synthesis_accepts_20_s_reference_and_non_ascii_text():
    reference = Audio(np.random.default_rng(0).normal(0, 0.1, 160_000).astype(np.float32), 8000)
    prompt = Prompt("héllo 你好", reference, "héllo 你好")
    [generation] = create("backend", "mini").load().speak(prompt, [1])
    assert generation.seconds == pytest.approx(20, abs=0.05)


def test_foreign_checkpoint_is_rejected(tmp_path):
    (tmp_path / "model.pt").write_bytes(b"something else")
    with pytest.raises(InputError, match=r"model\.pt") as caught:
        create("backend", {"name": "mini", "checkpoint": tmp_path / "model.pt"}).load()
    assert caught.value.code == "invalid_checkpoint"
