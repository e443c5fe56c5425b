import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tts_audit import Audio, AuditError, Failure, InputError, Prompt, Request, Unusable


@pytest.fixture(scope="module")
def synthesizer(create_backend):
    return create_backend(batch_size=8).load()


@pytest.fixture(scope="module")
def upstream(release_directory):
    from tts_audit_xtts.testing import load_upstream

    return load_upstream(release_directory)


def assert_matches_upstream(generation, upstream, prompt, seed, **options):
    torch.manual_seed(seed)
    wav = prompt.reference.wav()
    expected = upstream.synthesize(
        prompt.text, speaker_wav=wav, language=prompt.language, **options
    )
    assert generation.rate == 24_000
    np.testing.assert_allclose(
        generation.samples, expected["wav"], atol=1e-3 * expected["wav"].std()
    )


def test_batched_rows_match_upstream(
    synthesizer, upstream, prompt, make_clip, patch_upstream_audio_io
):
    requests = [
        Request(prompt, range(5)),
        Request(Prompt("Gut, 3 Hunde!", make_clip(0.4, 44_100, 1), "", "de"), [0, 9]),
        Request(
            Prompt("a much longer line than the others are", make_clip(0.6, seed=2), ""), [5, 6]
        ),
    ]
    results = list(synthesizer.speak_many(requests))
    for request, generations in zip(requests, results, strict=True):
        for seed, generation in zip(request.seeds, generations, strict=True):
            assert_matches_upstream(generation, upstream, request.prompt, seed)
    assert len({generation.seconds for generations in results for generation in generations}) > 2


def test_chunked_reference_and_custom_sampling_match_upstream(
    create_backend,
    release_directory,
    upstream,
    prompt,
    make_clip,
    patch_upstream_audio_io,
    tmp_path,
    monkeypatch,
):
    monkeypatch.setattr("tts_audit.toolkit.decoding.CACHE_GROWTH_POSITIONS", 3)
    conditioning_options = {"gpt_cond_chunk_len": 1, "sound_norm_refs": True, "max_ref_len": 3}
    sampling = {"temperature": 1.3, "top_k": 0, "top_p": 0.6, "repetition_penalty": 1.5}
    config = shutil.copytree(release_directory, tmp_path / "model") / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | conditioning_options), "utf-8-sig"
    )
    synthesizer = create_backend(model=str(config.parent), **sampling).load()
    prompt = replace(prompt, reference=make_clip(2.2))
    assert_matches_upstream(
        synthesizer.speak(prompt, [4])[0], upstream, prompt, 4, **conditioning_options, **sampling
    )
    with pytest.raises(Unusable, match="longer than 3 s"):
        synthesizer.speak(replace(prompt, reference=make_clip(3.1)), [0])


def test_repetition_penalty_applies_to_placeholder_tokens(
    synthesizer, upstream, prompt, patch_upstream_audio_io, monkeypatch
):
    for gpt in (synthesizer.network.gpt, upstream.gpt):
        bias = gpt.mel_head.bias.detach().clone()
        bias[[1, gpt.start_audio_token]] = 8
        monkeypatch.setitem(gpt.mel_head._parameters, "bias", torch.nn.Parameter(bias))
    assert_matches_upstream(synthesizer.speak(prompt, [0])[0], upstream, prompt, 0)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 30), st.integers(0, 2**31)), min_size=2, max_size=5))
def test_row_is_independent_of_other_rows(synthesizer, sizes):
    from tts_audit_xtts.sampling import generate_latents

    gpt = synthesizer.network.gpt
    with torch.inference_mode():
        rows = [(gpt.mel_embedding.weight[size : 2 * size], seed) for size, seed in sizes]
        unbatched = [generate_latents(gpt, synthesizer.config, [row])[0] for row in rows]
        batched = generate_latents(gpt, synthesizer.config, rows)
    torch.testing.assert_close(batched, unbatched, atol=1e-4, rtol=0)


def test_generation_at_token_limit_is_failure(synthesizer, prompt, monkeypatch):
    complete = synthesizer.speak(prompt, range(6))
    shortest = min(generation.seconds for generation in complete)
    monkeypatch.setattr(synthesizer.network.gpt, "max_gen_mel_tokens", round(shortest * 21.53))
    capped = synthesizer.speak(prompt, range(6))
    assert {type(generation) for generation in capped} == {Audio, Failure}
    for generation, uncapped in zip(capped, complete, strict=True):
        assert (generation == Failure("cut off")) == (uncapped.seconds > shortest)


def test_invalid_prompts_are_rejected(synthesizer, prompt, make_clip, caplog):
    for overrides, reason in [
        ({"reference": make_clip(0.3)}, "shorter than 0.33 s"),
        ({"reference": make_clip(28, 8_000)}, "longer than 27 s"),
        ({"reference": Audio(np.zeros(16_000, "f"), 16_000)}, "silent reference"),
        ({"text": " "}, "no transcript"),
        ({"text": "secret " * 40}, "more than 250 characters"),
        ({"text": "secret " * 20, "language": "ko"}, "more than 95 characters"),
        ({"text": "secret " * 30}, "more than 200 text tokens"),
        ({"text": "secret ᚠ"}, "text outside the model's vocabulary"),
        ({"text": "secret [stop] 1", "language": "hi"}, "a number that can't be spelt out"),
    ]:
        rejected = replace(prompt, **overrides)
        with pytest.raises(Unusable, match=reason):
            synthesizer.speak(rejected, [0])
        assert list(synthesizer.speak_many([Request(rejected, [0])])) == [[Failure(reason)]]
    assert "secret" not in caplog.text
    with pytest.raises(InputError, match="'fi'") as error:
        synthesizer.speak(replace(prompt, language="fi"), [0])
    assert error.value.code == "unsupported_language"


def test_rejected_request_keeps_other_results_aligned(synthesizer, prompt):
    requests = [Request(replace(prompt, text=""), [0, 1]), Request(prompt, [2])]
    rejected, [generation] = synthesizer.speak_many(requests)
    assert rejected == [Failure("no transcript")] * 2
    np.testing.assert_array_equal(generation.samples, synthesizer.speak(prompt, [2])[0].samples)


def test_load_raises_when_upstream_layers_change(create_backend, monkeypatch):
    from transformers.models.gpt2.modeling_gpt2 import GPT2Attention

    def amplified_forward(self, *args, forward=GPT2Attention.forward, **options):
        output, *rest = forward(self, *args, **options)
        return 30 * output, *rest

    monkeypatch.setattr(GPT2Attention, "forward", amplified_forward)
    with pytest.raises(AuditError) as error:
        create_backend().load()
    assert error.value.code == "parity_mismatch"
