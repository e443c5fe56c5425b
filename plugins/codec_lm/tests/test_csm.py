"""Tests of parity with transformers' CSM processor, `generate` and loss."""

import pytest
import torch

from tts_audit import Audio, Failure, Prompt, Record, Request, device

TEXT, REFERENCE_TEXT = "Well, héllo.", "Before that."


@pytest.fixture(scope="module")
def upstream(backend_specs):
    import transformers

    directory = backend_specs["csm"]["model"]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=f"{directory}/tokenizer.json", pad_token="<|end_of_text|>"
    )
    processor = transformers.CsmProcessor(transformers.EncodecFeatureExtractor(), tokenizer)
    network = transformers.CsmForConditionalGeneration.from_pretrained(directory)
    return network.to(device()), processor


def format_turn(text, has_audio=True):
    return f"<|begin_of_text|>[3]{text}<|end_of_text|>" + "<|AUDIO|><|audio_eos|>" * has_audio


@pytest.mark.usefixtures("float32_synthesis")
@pytest.mark.parametrize("reference", [False, True])
def test_batched_rows_match_upstream(create_backend, upstream, make_clip, reference):
    network, processor = upstream
    csm = create_backend("csm", voice=3, reference=reference, top_k=4, longest=3)
    prompts = [
        Prompt(TEXT * repeat_count, make_clip(repeat_count / 2), REFERENCE_TEXT).restrict_to(
            csm.accepts
        )
        for repeat_count in (1, 2)
    ]
    results = csm.load().speak_many([Request(prompt, range(4)) for prompt in prompts])
    sampling = {"do_sample": True, "temperature": 0.9, "top_k": 4, "suppress_tokens": [4, 5, 6]}
    sampling |= {f"depth_decoder_{key}": value for key, value in sampling.items()}
    lengths = set()
    for prompt, generations in zip(prompts, results, strict=True):
        text = format_turn(REFERENCE_TEXT) * reference + format_turn(prompt.text, has_audio=False)
        inputs = processor(text, [prompt.reference.samples] if reference else None).to(device())
        for seed, generation in enumerate(generations):
            torch.manual_seed(seed)
            [frames] = network.generate(**inputs, **sampling, max_new_tokens=39)
            if frames[-1, :-1].any() or len(frames) == 1:
                assert generation == Failure("cut off" if len(frames) > 1 else "ended early")
                continue
            expected = network.codec_model.decode(frames[:-1].T[None]).audio_values.flatten()
            assert generation.equals(Audio(expected.numpy(force=True), 24_000))
            lengths.add(generation.seconds)
    assert len(lengths) > 1


def test_loss_and_gradients_match_upstream(create_backend, upstream, make_clip):
    network, processor = upstream
    texts, clips = [TEXT, REFERENCE_TEXT * 2], [make_clip(1.3), make_clip(0.7, 1)]
    waveforms = [clip.samples for clip in clips]
    inputs = processor(
        [format_turn(text) for text in texts], waveforms, output_labels=True, padding_side="right"
    )
    expected = network(**inputs.to(device()))
    expected.loss.backward()

    trainee = create_backend("csm", voice=3).load_for_training()
    batch = [
        trainee.example(Record("", b"", text), clip)
        for text, clip in zip(texts, clips, strict=True)
    ]
    assert len(batch[0].codes.unique(dim=0)) > 3
    (loss := trainee.loss(batch)).backward()
    torch.testing.assert_close(loss, expected.loss)
    for name, parameter in trainee.module.named_parameters():
        torch.testing.assert_close(parameter.grad, network.get_parameter(name).grad)

    trainee.freeze()
    single_output = network(**processor(format_turn(TEXT), waveforms[:1], output_labels=True))
    loss_parts = trainee.loss_parts(batch[0])
    assert [len(part) for part in loss_parts.values()] == [17 + 1] * 2
    torch.testing.assert_close(loss_parts["backbone"].mean(), single_output.backbone_loss)
    torch.testing.assert_close(loss_parts["depth"].mean(), single_output.depth_decoder_loss)


def test_control_token_in_transcript_is_encoded_as_text(create_backend):
    tokens = create_backend("csm").load_for_training().tokenize_text("a <|end_of_text|><|AUDIO|>")
    assert max(tokens[1:-1]) < 256


def test_saved_finetune_loads_in_upstream(create_backend, upstream, tmp_path):
    create_backend("csm").load_for_training().save(tmp_path)
    network, _ = upstream
    torch.testing.assert_close(network.from_pretrained(tmp_path).state_dict(), network.state_dict())
