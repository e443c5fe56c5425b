from dataclasses import replace

import numpy as np
import pytest
import torch

from tts_audit import Audio, AuditError, Failure, Prompt, Request, Unusable

SEEDS = [3, 1, 4]


@pytest.fixture
def upstream_speak(backend_spec, patch_upstream_audio_io, tmp_path):
    """Return a function that runs the steps of `F5TTS.infer` with its default sampling."""
    from f5_tts.infer import utils_infer as infer

    vocoder = infer.load_vocoder(is_local=True, local_path=backend_spec["vocoder"])

    def speak(model, prompt, seed):
        (tmp_path / "ref.wav").write_bytes(prompt.reference.wav())
        torch.manual_seed(seed)
        clip, text = infer.preprocess_ref_audio_text(tmp_path / "ref.wav", prompt.reference_text)
        return infer.infer_process(clip, text, prompt.text, model, vocoder, progress=None)[0]

    return speak


@pytest.fixture(scope="module")
def synthesizer(create_backend):
    default_step_count = type(create_backend()).model_fields["steps"].default
    return create_backend(steps=default_step_count, half=False).load()


def assert_audio_close(generation, expected):
    assert generation.rate == 24_000
    np.testing.assert_allclose(generation.samples, expected, atol=1e-4 * np.abs(expected).max())


def test_each_seed_matches_upstream(synthesizer, upstream_speak, load_upstream_model, prompt):
    generations, model = synthesizer.speak(prompt, SEEDS), load_upstream_model()
    for generation, seed in zip(generations, SEEDS, strict=True):
        assert_audio_close(generation, upstream_speak(model, prompt, seed))
    assert (
        np.abs(generations[0].samples - generations[1].samples).max()
        > 0.1 * generations[0].samples.std()
    )


@pytest.mark.parametrize(
    ("text", "transcript", "rate", "amplitude", "pause_seconds"),
    [
        ("Yes.", "Is it so?", 24_000, 0.3, 0),
        (" One,   two;\nthree (four) ", "One, two. ", 16_000, 0.05, 0),
        ("你好。今天好吗", "你好。", 44_100, 0.9, 0.2),
        ("Over the hill", "over the hill", 8_000, 0.3, 2.5),
        ("word " * 30, "more letters than the clip has frames " * 4, 22_050, 0.3, 0),
    ],
    ids=["short", "quiet", "chinese", "pauses", "dense"],
)
def test_prompt_preprocessing_matches_upstream(
    synthesizer,
    upstream_speak,
    load_upstream_model,
    make_clip,
    text,
    transcript,
    rate,
    amplitude,
    pause_seconds,
):
    tone = make_clip(0.3, rate, 1, amplitude)
    pause = Audio(np.zeros(int(pause_seconds * rate), np.float32), rate)
    prompt = Prompt(text, Audio.join([pause, tone, pause, tone, pause]), transcript)
    assert_audio_close(
        synthesizer.speak(prompt, [7])[0], upstream_speak(load_upstream_model(), prompt, 7)
    )


def test_older_variant_matches_upstream(
    create_backend, release_weights, upstream_speak, load_upstream_model, prompt
):
    options = {"checkpoint": release_weights, "variant": "F5TTS_Base", "steps": 32, "half": False}
    model = load_upstream_model(text_mask_padding=False, pe_attn_head=1)
    assert_audio_close(
        create_backend(**options).load().speak(prompt, [0])[0], upstream_speak(model, prompt, 0)
    )


def test_generation_is_independent_of_batching(create_backend, prompt, monkeypatch):
    synthesizer = create_backend().load()
    batched = synthesizer.speak(prompt, SEEDS)
    monkeypatch.setattr("tts_audit_f5.synthesis.MAX_BATCH_FRAMES", {"cpu": 250, "cuda": 250})
    for generation, expected in zip(
        batched[::-1], synthesizer.speak(prompt, SEEDS[::-1]), strict=True
    ):
        assert_audio_close(generation, expected.samples)


@pytest.mark.parametrize("max_frames", [300, 10_000])
def test_mixed_length_batch_matches_upstream(
    synthesizer, upstream_speak, load_upstream_model, make_clip, monkeypatch, max_frames
):
    monkeypatch.setattr(
        "tts_audit_f5.synthesis.MAX_BATCH_FRAMES", {"cpu": max_frames, "cuda": max_frames}
    )
    durations_and_seeds = [(0.4, [1]), (0.9, [2, 3]), (0.2, [4, 5]), (0.6, [6, 7, 8])]
    text, model = "Amber over the brook.", load_upstream_model()
    requests = [
        Request(Prompt(text, make_clip(seconds), text), seeds)
        for seconds, seeds in durations_and_seeds
    ]
    results = list(synthesizer.speak_many(requests))
    assert results.pop(2) == [Failure("shorter than 0.3 s")] * len(requests.pop(2).seeds)
    for request, generations in zip(requests, results, strict=True):
        for seed, generation in zip(request.seeds, generations, strict=True):
            assert_audio_close(generation, upstream_speak(model, request.prompt, seed))


def test_invalid_prompts_are_rejected(synthesizer, prompt, make_clip):
    for overrides, reason in [
        ({"reference": make_clip(12.1)}, "longer than 12 s"),
        ({"reference": make_clip(0.2)}, "shorter than 0.3 s"),
        ({"reference": make_clip(1, amplitude=0.005)}, "-42 dBFS"),
        ({"reference": make_clip(1, amplitude=0)}, "-42 dBFS"),
        ({"reference_text": " "}, "no transcript"),
        ({"text": ""}, "no transcript"),
        ({"text": "ᚠᚢᚦᚨᚱᚲ ᚷᚹᚺᚾ"}, "vocabulary"),
        ({"text": "on and on " * 200}, "together longer than 30 s"),
    ]:
        with pytest.raises(Unusable, match=reason):
            synthesizer.speak(replace(prompt, **overrides), [0])


def test_synthesis_has_no_side_effects(
    create_backend, prompt, tmp_path, monkeypatch, capfd, caplog
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("opened a connection"))
    caplog.set_level("DEBUG")
    rng_state = torch.get_rng_state()
    create_backend().load().speak(prompt, [0])
    assert torch.equal(rng_state, torch.get_rng_state())
    assert not list(tmp_path.iterdir())
    assert "brook" not in "".join([*capfd.readouterr(), caplog.text])


def test_qk_norm_model_matches_upstream(
    create_backend, upstream_speak, load_upstream_model, prompt, tmp_path
):
    from tts_audit_f5.testing import TINY_DIMENSIONS, write_model

    weights = write_model(tmp_path, {**TINY_DIMENSIONS, "qk_norm": "rms_norm", "depth": 2})
    [generation] = create_backend(checkpoint=weights, steps=32).load().speak(prompt, [0])
    assert_audio_close(
        generation,
        upstream_speak(load_upstream_model(weights, qk_norm="rms_norm", depth=2), prompt, 0),
    )


def test_load_raises_when_upstream_blocks_change(create_backend, monkeypatch):
    monkeypatch.setattr("f5_tts.model.modules.apply_rotary_pos_emb", lambda vectors, *_: vectors)
    with pytest.raises(AuditError) as error:
        create_backend().load()
    assert error.value.code == "parity_mismatch"
