"""Tests of parity with transformers and SNAC, on the token layout of Orpheus's trainers."""

import pytest
import torch

from tts_audit import Audio, Failure, Prompt, Record, Request, device

TEXT, REFERENCE_TEXT = "Well <laugh> héllo.", "Before that."
STOP_TOKEN, FIRST_CODE_TOKEN = 128258, 128266


@pytest.fixture(scope="module")
def upstream(backend_specs):
    from snac import SNAC
    from transformers import LlamaForCausalLM, PreTrainedTokenizerFast

    directory = backend_specs["orpheus"]["model"]
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=f"{directory}/tokenizer.json")
    snac = SNAC.from_pretrained(backend_specs["orpheus"]["codec"])
    return LlamaForCausalLM.from_pretrained(directory).to(device()), tokenizer, snac.to(device())


def build_sequence(upstream, text, clip=None):
    _, tokenizer, snac = upstream
    tokens = [128259, 128000, *tokenizer.encode(f"zoe: {text}"), 128009, 128260, 128261, 128257]
    if clip is None:
        return tokens
    waveform = torch.tensor(clip.samples, device=device())
    coarse, middle, fine = (level[0].tolist() for level in snac.encode(waveform[None, None]))
    for i in range(len(coarse)):
        if i == 0 or coarse[i] != coarse[i - 1]:
            frame = [coarse[i], middle[2 * i], fine[4 * i], fine[4 * i + 1]]
            frame += [middle[2 * i + 1], fine[4 * i + 2], fine[4 * i + 3]]
            tokens += [FIRST_CODE_TOKEN + 4096 * slot + code for slot, code in enumerate(frame)]
    return [*tokens, STOP_TOKEN, 128262]


def decode_tokens(snac, tokens, seed):
    codes = (tokens - FIRST_CODE_TOKEN).view(-1, 7) % 4096
    middle = torch.stack([codes[:, 1], codes[:, 4]], 1)
    fine = torch.cat([codes[:, 2:4], codes[:, 5:]], 1)
    torch.manual_seed(seed)
    waveform = snac.decode([codes[None, :, 0], middle.view(1, -1), fine.view(1, -1)])
    return Audio(waveform.flatten().numpy(force=True), 24_000)


@pytest.mark.usefixtures("float32_synthesis")
@pytest.mark.parametrize("reference", [False, True])
def test_batched_rows_match_upstream_on_decodable_tokens(
    create_backend, upstream, make_clip, reference
):
    import transformers

    network, _, snac = upstream
    orpheus = create_backend("orpheus", voice="zoe", reference=reference, longest=1)
    prompts = [
        Prompt(TEXT * repeat_count, make_clip(repeat_count / 4), REFERENCE_TEXT).restrict_to(
            orpheus.accepts
        )
        for repeat_count in (1, 2)
    ]
    results = orpheus.load().speak_many([Request(prompt, range(6)) for prompt in prompts])
    penalty = transformers.RepetitionPenaltyLogitsProcessor(1.1)
    warp = transformers.LogitsProcessorList(
        [
            transformers.TemperatureLogitsWarper(0.6),
            transformers.TopKLogitsWarper(50),
            transformers.TopPLogitsWarper(0.95),
        ]
    )
    lengths = set()
    for prompt, generations in zip(prompts, results, strict=True):
        reference_tokens = (
            build_sequence(upstream, REFERENCE_TEXT, prompt.reference) if reference else []
        )
        prompt_tokens = torch.tensor(
            [*reference_tokens, *build_sequence(upstream, prompt.text)], device=device()
        )
        for seed, generation in enumerate(generations):
            torch.manual_seed(seed)
            tokens = prompt_tokens[None]
            while (
                tokens[0, -1] != STOP_TOKEN
                and (step := tokens.shape[1] - len(prompt_tokens)) <= 12 * 7
            ):
                start = FIRST_CODE_TOKEN + step % 7 * 4096
                allowed = torch.tensor(
                    [*range(start, start + 4096), *[STOP_TOKEN] * (step % 7 == 0)]
                )
                allowed = allowed.to(device())
                with torch.no_grad():
                    logits = penalty(tokens, network(tokens, logits_to_keep=1).logits[:, -1])
                sampled_index = warp(tokens, logits[:, allowed]).softmax(-1).multinomial(1)
                tokens = torch.cat([tokens, allowed[sampled_index]], 1)
            if tokens[0, -1] != STOP_TOKEN or step == 0:
                assert generation == Failure("cut off" if step else "ended early")
            else:
                assert generation.equals(
                    decode_tokens(snac, tokens[0, len(prompt_tokens) : -1], seed)
                )
                lengths.add(generation.seconds)
    assert len(lengths) > 1


def test_loss_and_gradients_match_upstream(create_backend, upstream, make_clip):
    network = upstream[0]
    paused = Audio.join([make_clip(0.4), Audio(make_clip(0.8).samples * 0, 24_000)])
    texts, clips = [TEXT, REFERENCE_TEXT], [paused, make_clip(0.3, 1)]
    rows = [
        torch.tensor(build_sequence(upstream, *pair), device=device())
        for pair in zip(texts, clips, strict=True)
    ]
    labels = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
    expected = network(labels.where(labels >= 0, 128263), labels=labels)
    expected.loss.backward()

    trainee = create_backend("orpheus", voice="zoe").load_for_training()
    batch = [
        trainee.example(Record("", b"", text), clip)
        for text, clip in zip(texts, clips, strict=True)
    ]
    assert 3 < len(batch[0].codes) < 12, "the pause's repeated frames are dropped"
    (loss := trainee.loss(batch)).backward()
    torch.testing.assert_close(loss, expected.loss)
    for name, parameter in trainee.module.named_parameters():
        torch.testing.assert_close(parameter.grad, network.get_parameter(name).grad)

    trainee.freeze()
    token_losses = torch.nn.functional.cross_entropy(
        expected.logits[0, :-1], rows[0][1:], reduction="none"
    )
    speech_losses = token_losses[len(build_sequence(upstream, TEXT)) - 1 :]
    torch.testing.assert_close(trainee.loss_parts(batch[0]), {"speech": speech_losses})
