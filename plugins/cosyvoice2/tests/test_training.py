"""Tests of parity with upstream's training pipeline, and of the saved checkpoints."""

import random
import sys
from types import ModuleType

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tts_audit import Prompt, Recipe, Record, Training, Unusable, create, device


def make_record(audio, text):
    return Record(text, audio.wav(), text)


@pytest.fixture(scope="module")
def trainee(backend_spec):
    return create("backend", backend_spec).load_for_training()


@pytest.fixture(scope="module")
def records(make_clip):
    """Return records on which all upstream versions agree: longest first, in whole tokens."""
    return [
        make_record(make_clip(1.4), "Yes."),
        make_record(make_clip(1.08, pitch=200), "No, not at all."),
    ]


@pytest.fixture(scope="module")
def upstream_batch(source, upstream, records):
    sys.modules.setdefault("pyworld", ModuleType("pyworld"))  # For the vocoder's training only.
    with source.import_context():
        from cosyvoice.dataset import processor

    samples = []
    for item in records:
        audio = item.audio()
        extracted = upstream.build_inputs(Prompt(item.text, audio, item.text))
        samples.append(
            {
                "utt": item.id,
                "text": item.text,
                "speech": torch.tensor(audio.samples)[None],
                "sample_rate": audio.rate,
                "speech_token": extracted["llm_prompt_speech_token"][0].numpy(force=True),
                "utt_embedding": extracted["flow_embedding"][0].numpy(force=True),
                "spk_embedding": np.ones(192),
            }
        )
    data = processor.tokenize(samples, upstream.config_objects["get_tokenizer"], "all")
    data = processor.compute_fbank(
        processor.resample(data, 24000), upstream.config_objects["feat_extractor"]
    )
    data = processor.parse_embedding(data, normalize=True)
    return next(processor.padding([list(data)], use_spk_embedding=False))


@pytest.mark.parametrize("network_name", ["llm", "flow"])
def test_loss_and_gradients_match_upstream(
    backend_spec, upstream, upstream_batch, records, network_name
):
    trainee = create("backend", {**backend_spec, "tune": network_name}).load_for_training()
    batch = [trainee.example(item, item.audio()) for item in records]
    upstream_network = getattr(upstream.model, network_name).train()
    trainee.module.train()
    for seed in 0, 1:  # Upstream randomly selects its streaming or non-streaming mode.
        losses = []
        for loss in (
            lambda: trainee.loss(batch),
            lambda: upstream_network(upstream_batch, device())["loss"],
        ):
            random.seed(seed)
            torch.manual_seed(seed)
            losses.append(loss())
            losses[-1].backward()
        torch.testing.assert_close(*losses)
    upstream_network.eval()
    (group,) = trainee.parameter_groups()
    for actual, expected in zip(group["params"], upstream_network.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad)
    upstream_network.zero_grad()


def test_loss_parts_equal_upstream_losses_without_streaming(
    backend_spec, records, compute_upstream_flow_loss, monkeypatch
):
    llm, flow = (
        create("backend", backend_spec | {"tune": name}).load_for_training()
        for name in ("llm", "flow")
    )
    example = llm.example(records[0], records[0].audio())
    mel = example.features.mel
    # Upstream then selects no streaming, and a prompt of no frames.
    monkeypatch.setattr(random, "random", lambda: 0.9)
    monkeypatch.setattr(random, "randint", lambda low, high: 0)

    [token_losses] = llm.loss_parts(example).values()
    assert len(token_losses) == len(example.features.speech_tokens) + 1
    torch.testing.assert_close(token_losses.mean(), llm.loss([example]))

    decoder = flow.module["flow"].decoder
    decoder.t_scheduler, decoder.training_cfg_rate = "linear", 0
    expected = compute_upstream_flow_loss(lambda: flow.loss([example]), mel.shape, seed=3)
    torch.manual_seed(3)
    parts = flow.loss_parts(example)
    assert (len(parts["flow frame"]), len(parts["flow offset"])) == mel.shape
    torch.testing.assert_close(sum(part.mean() for part in parts.values()), expected)


def test_example_loss_has_gradient_for_every_parameter(trainee, records):
    trainee.module.train()
    groups = list(trainee.parameter_groups())
    loss = trainee.example_loss(trainee.example(records[0], records[0].audio()))
    gradients = torch.autograd.grad(loss, [p for group in groups for p in group["params"]])
    assert len(groups) == 2
    assert len(gradients) == len(list(trainee.module.parameters()))
    assert all(gradient.isfinite().all() for gradient in gradients)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(1, 1.5), st.sampled_from([16000, 22050, 24000, 44100]))
def test_example_has_two_frames_per_token(trainee, make_clip, seconds, rate):
    audio = make_clip(seconds, rate)
    features = trainee.example(make_record(audio, "Hi"), audio).features
    assert len(features.mel) == 2 * len(features.speech_tokens)
    assert abs(len(features.speech_tokens) - 25 * seconds) <= 1


@pytest.mark.parametrize(
    ("text", "seconds", "rate"),
    [("Hi", 0.9, 16000), ("Hi", 31, 16000), ("Hi", 2, 8000), ("", 2, 16000), ("a", 21, 16000),
     ("a" * 201, 9, 16000), ("a" * 120, 1.1, 16000)],
)  # fmt: skip
def test_example_rejects_records_that_upstream_drops(trainee, make_clip, text, seconds, rate):
    audio = make_clip(seconds, rate)
    with pytest.raises(Unusable):
        trainee.example(make_record(audio, text), audio)


@pytest.mark.slow
def test_chained_finetune_loads_in_upstream(
    backend_spec, model_directory, synthesizer, records, tmp_path
):
    from tts_audit_cosyvoice2.testing.upstream import UpstreamModel

    backend = create("backend", backend_spec)
    for network_name, expected_filenames in ("llm", ["llm.pt"]), ("flow", ["flow.pt", "llm.pt"]):
        trainee = backend.model_copy(update={"tune": network_name}).load_for_training()
        assert list(Training(trainee, Recipe(steps=2, learning_rate=1e-4), records).run()) == [1, 2]
        (directory := tmp_path / network_name).mkdir()
        trainee.save(directory)
        assert sorted(file.name for file in directory.iterdir()) == expected_filenames
        backend = backend.tuned(directory)

    tuned, prompt = backend.load(), Prompt("Hi you.", records[0].audio(), "Yes.")
    (generation,) = tuned.speak(prompt, [0])
    expected = UpstreamModel(model_directory, directory).speak(prompt, 0)
    np.testing.assert_allclose(generation.samples, expected, atol=2e-6)
    assert not tuned.flow.input_embedding.weight.equal(synthesizer.flow.input_embedding.weight)
    llms = tuned.token_generator.llm, synthesizer.token_generator.llm
    assert not torch.equal(*(llm.speech_embedding.weight for llm in llms))
