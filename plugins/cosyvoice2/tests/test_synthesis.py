"""Tests of parity with upstream's synthesis, and of rejected prompts and failed generations."""

import logging
import random

import numpy as np
import pytest
import torch

from tts_audit import Audio, AuditError, Failure, Prompt, Request, Unusable, create, device


@pytest.fixture(scope="module")
def prompts(make_clip):
    return [
        Prompt("Hi you.", make_clip(1.13), "Well then."),
        Prompt("2nd!!", make_clip(0.6), "[noise] 你好"),
    ]


@pytest.fixture
def stop_token_biases(synthesizer):
    """The llm's biases for the three tokens that end speech, restored after the test."""
    bias = synthesizer.token_generator.llm.llm_decoder.bias.data[-3:]
    original = bias.clone()
    yield bias
    bias.copy_(original)


def test_batched_rows_match_upstream(synthesizer, upstream, prompts):
    requests = [Request(prompts[0], [3, 0, 1, 2**31 - 1]), Request(prompts[1], [1, 5])]
    lengths = set()
    for request, generations in zip(requests, synthesizer.speak_many(requests), strict=True):
        for seed, generation in zip(request.seeds, generations, strict=True):
            assert generation.rate == 24000
            expected = upstream.speak(request.prompt, seed)
            np.testing.assert_allclose(generation.samples, expected, atol=2e-6)
            lengths.add(len(expected))
    assert len(lengths) > 2, "the rows must end at different steps"


def test_padded_flow_batch_matches_upstream(synthesizer, upstream, prompts, monkeypatch):
    from tts_audit_cosyvoice2 import flow

    monkeypatch.setitem(flow.MAX_BATCH_FRAMES, "cpu", 150)  # Two rows, then one.
    token_sequences = [[5, 9, 2], list(range(20)), [7] * 11]
    inputs = upstream.build_inputs(prompts[1])
    with torch.inference_mode():
        mels = flow.generate_mels(
            synthesizer.flow,
            synthesizer.frontend.extract_features(prompts[1].reference),
            token_sequences,
        )
    for tokens, mel in zip(token_sequences, mels, strict=True):
        expected, _ = upstream.model.flow.inference(
            torch.tensor([tokens], device=device()),
            torch.tensor([len(tokens)], device=device()),
            inputs["flow_prompt_speech_token"],
            inputs["flow_prompt_speech_token_len"],
            inputs["prompt_speech_feat"],
            inputs["prompt_speech_feat_len"],
            inputs["flow_embedding"],
            streaming=False,
            finalize=True,
        )
        torch.testing.assert_close(mel, expected[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("rate", [16000, 22050, 48000])
def test_frontend_matches_upstream(synthesizer, upstream, make_clip, rate):
    if rate != 16000 and not upstream.accepts_audio_paths:
        pytest.skip("this CosyVoice accepts references at 16 kHz only")
    prompt = Prompt("Hi.", make_clip(1.27, rate), "Hi.")
    features = synthesizer.frontend.extract_features(prompt.reference)
    expected = upstream.build_inputs(prompt)
    assert features.speech_tokens.tolist() == expected["llm_prompt_speech_token"][0].tolist()
    torch.testing.assert_close(features.mel, expected["prompt_speech_feat"][0].cpu())
    torch.testing.assert_close(features.speaker_embedding, expected["flow_embedding"][0].cpu())


def test_kv_cache_matches_full_pass_after_growth_and_row_removal(synthesizer, upstream):
    from tts_audit.toolkit.decoding import CACHE_GROWTH_POSITIONS, CachedBatch

    steps = CACHE_GROWTH_POSITIONS + 3
    rows = [torch.randn(n + steps, 896, generator=torch.Generator().manual_seed(n)) for n in (9, 2)]
    rows = [row.to(device()) for row in rows]
    with torch.inference_mode():
        batch = CachedBatch(synthesizer.token_generator._layers, [row[:-steps] for row in rows])
        for step in range(-steps, 0):
            if step == -5:
                batch.keep([1])
                del rows[0]
            batch.extend(torch.stack([row[step] for row in rows])[:, None])
        expected, _ = upstream.model.llm.llm(
            rows[0][None], torch.tensor([len(rows[0])], device=device())
        )
    torch.testing.assert_close(batch.state, expected[:, -1], atol=1e-4, rtol=0)


def test_load_raises_when_kv_cache_is_wrong(backend_spec, monkeypatch):
    from tts_audit import CachedBatch

    extend = CachedBatch.extend

    def extend_without_cache(batch, inputs):
        batch._cache.clear()
        extend(batch, inputs)

    monkeypatch.setattr(CachedBatch, "extend", extend_without_cache)
    with pytest.raises(AuditError, match="cached decoding") as error:
        create("backend", backend_spec).load()
    assert error.value.code == "parity_mismatch"


def test_load_raises_when_flow_differs_from_upstream(backend_spec, monkeypatch):
    monkeypatch.setattr("tts_audit_cosyvoice2.flow.EULER_STEP_COUNT", 1)
    with pytest.raises(AuditError, match="batched flow") as error:
        create("backend", backend_spec).load()
    assert error.value.code == "parity_mismatch"


def test_load_raises_when_sampler_differs_from_upstream(backend_spec, monkeypatch):
    def sample_greedy(logits, **_):
        return logits.argmax()

    monkeypatch.setattr("tts_audit_cosyvoice2.nucleus._sample_nucleus", sample_greedy)
    with pytest.raises(AuditError, match="sampler") as error:
        create("backend", backend_spec).load()
    assert error.value.code == "parity_mismatch"


@pytest.mark.parametrize(
    ("token", "bias", "reason"),
    [(0, -100, "cut off"), (2, 100, "ended early"), (0, float("nan"), "not finite")],
)
def test_abnormal_termination_is_failure(
    synthesizer, make_clip, stop_token_biases, token, bias, reason
):
    stop_token_biases[token] = bias
    assert synthesizer.speak(Prompt("Hi", make_clip(1), "Hi"), [0, 1]) == [Failure(reason)] * 2


def test_forced_eos_stops_at_minimum_length_or_fails(
    synthesizer, upstream, make_clip, stop_token_biases
):
    stop_token_biases[0] = 100
    (generation,) = synthesizer.speak(Prompt("Hi", make_clip(1), "Hi"), [0])
    if hasattr(upstream.model.llm, "eos_token"):  # It masks EOS; older versions resample.
        assert generation.seconds == 4 / 25
    else:
        assert generation == Failure("ended early")


@pytest.mark.parametrize(
    ("text", "seconds", "rate", "reason"),
    [
        ("Hi", 1, 8000, "below 16 kHz"),
        ("Hi", 30.1, 16000, "longer than 30 s"),
        ("Hi", 0.01, 16000, "shorter than 0.1 s"),
        (" ", 1, 16000, "no text"),
        ("a" * 201, 1, 16000, "200 text tokens"),
    ],
)
def test_rejection_is_raised_after_earlier_results(
    synthesizer, prompts, make_clip, text, seconds, rate, reason
):
    rejected = Prompt(text, make_clip(seconds, rate), "Hi")
    results = synthesizer.speak_many([Request(prompts[1], [1]), Request(rejected, [1])])
    assert isinstance(next(results)[0], Audio)
    with pytest.raises(Unusable, match=reason):
        next(results)


def test_load_and_synthesis_have_no_side_effects(backend_spec, make_clip, caplog, capfd):
    def get_rng_state():
        numpy = np.random.get_state()
        return random.getstate(), numpy[1].tolist(), numpy[2], torch.get_rng_state().tolist()

    caplog.set_level(logging.DEBUG)
    random.random(), np.random.random(), torch.rand(1)
    original_state = get_rng_state()
    create("backend", backend_spec).load().speak(Prompt("Zyx", make_clip(1), "Zyx"), [1])
    assert get_rng_state() == original_state
    assert "Zyx" not in caplog.text + "".join(capfd.readouterr())
