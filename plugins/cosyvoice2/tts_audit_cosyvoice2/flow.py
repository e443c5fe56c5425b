"""Converts speech tokens to mel frames in batches. Upstream's solver handles one row at a time."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad
from torch.nn.utils.rnn import pad_sequence

from tts_audit_cosyvoice2.frontend import FRAMES_PER_TOKEN, PromptFeatures
from tts_audit_cosyvoice2.kernels import check_against_upstream, optimize_for_inference

EULER_STEP_COUNT = 10
MAX_BATCH_FRAMES = {"cpu": 0, "cuda": 6000, "mps": 0}
"""By device type. On a CPU one row saturates the cores, and padding would only add work."""


def optimize_flow(flow: Any) -> None:
    """Optimize `flow` in place, and raise if `generate_mels` differs from upstream's inference."""
    device = flow.input_embedding.weight.device
    prompt = PromptFeatures(
        speech_tokens=torch.arange(3),
        mel=-torch.ones(3 * FRAMES_PER_TOKEN, flow.output_size),
        speaker_embedding=torch.ones(flow.spk_embed_affine_layer.in_features),
    )
    tokens = [3, 4]
    sequences = {
        "token": torch.tensor(tokens),
        "prompt_token": prompt.speech_tokens,
        "prompt_feat": prompt.mel,
    }
    inputs = {"embedding": prompt.speaker_embedding[None].to(device)}
    for name, sequence in sequences.items():
        inputs[name] = sequence[None].to(device)
        inputs[f"{name}_len"] = torch.tensor([len(sequence)], device=device)
    expected, _ = flow.inference(**inputs, streaming=False, finalize=True)
    optimize_for_inference(flow)
    actual = generate_mels(flow, prompt, [tokens, tokens * 2])
    check_against_upstream("batched flow", actual[0], expected[0])


def generate_mels(
    flow: Any, prompt: PromptFeatures, token_sequences: Sequence[Sequence[int]]
) -> list[Tensor]:
    """Return `[bands, frames]` for each of `token_sequences`, without the frames of `prompt`.

    There is no seed parameter, because the flow's noise is fixed.
    """
    if not token_sequences:
        return []
    device = flow.input_embedding.weight.device
    speaker = flow.spk_embed_affine_layer(normalize(prompt.speaker_embedding[None].to(device)))
    prompt_mel = prompt.mel.T.to(device)
    prompt_frames = len(prompt.mel)
    max_frames = prompt_frames + FRAMES_PER_TOKEN * max(map(len, token_sequences))
    batch_size = max(MAX_BATCH_FRAMES[device.type] // max_frames, 1)
    mels = []
    for start in range(0, len(token_sequences), batch_size):
        batch = token_sequences[start : start + batch_size]
        encoder_outputs = _encode_tokens(flow, prompt, batch, device)
        mels += _solve_ode(flow.decoder, encoder_outputs, speaker, prompt_mel)
    return [mel[:, prompt_frames:] for mel in mels]


def _encode_tokens(
    flow: Any,
    prompt: PromptFeatures,
    token_sequences: Sequence[Sequence[int]],
    device: torch.device,
) -> list[Tensor]:
    """Return the encoder output, `[frames, bands]`, for `prompt` followed by each sequence."""
    rows = [torch.cat([prompt.speech_tokens, torch.tensor(tokens)]) for tokens in token_sequences]
    padded_tokens = pad_sequence(rows, batch_first=True).to(device)
    lengths = torch.tensor([len(row) for row in rows], device=device)
    positions = torch.arange(padded_tokens.shape[1], device=device)
    mask = (positions < lengths[:, None])[..., None]
    # The lookahead layer must read zeros after the end of a row, as it does without padding.
    lookahead_layer = flow.encoder.pre_lookahead_layer
    with lookahead_layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * mask):
        hidden, _ = flow.encoder(flow.input_embedding(padded_tokens), lengths, streaming=False)
    outputs = flow.encoder_proj(hidden)
    return [
        output[: FRAMES_PER_TOKEN * len(row)] for output, row in zip(outputs, rows, strict=True)
    ]


def _solve_ode(
    decoder: Any, encoder_outputs: list[Tensor], speaker: Tensor, prompt_mel: Tensor
) -> list[Tensor]:
    """Return a mel for each of `encoder_outputs`, by Euler steps with classifier-free guidance.

    The estimator's batch has each row twice: with its conditions, and with zeros for them.
    """
    encoded = pad_sequence(encoder_outputs, batch_first=True).mT
    row_count, _, frame_count = encoded.shape
    row_masks = [output.new_ones(len(output), 1) for output in encoder_outputs]
    mask = pad_sequence(row_masks * 2, batch_first=True).mT
    prompt_mel = pad(prompt_mel, (0, frame_count - prompt_mel.shape[1]))
    encoded = _append_zero_rows(encoded)
    speaker = _append_zero_rows(speaker.expand(row_count, -1))
    prompt_mel = _append_zero_rows(prompt_mel.expand(row_count, -1, -1))

    times = torch.linspace(0, 1, EULER_STEP_COUNT + 1, device=encoded.device)
    if decoder.t_scheduler == "cosine":
        times = 1 - torch.cos(times * torch.pi / 2)
    mels = decoder.rand_noise[:, :, :frame_count].to(encoded).expand(row_count, -1, -1)
    for time, next_time in pairwise(times):
        row_times = time.expand(2 * row_count)
        velocities = decoder.estimator(
            mels.repeat(2, 1, 1), mask, encoded, row_times, speaker, prompt_mel, streaming=False
        )
        conditional, unconditional = velocities.chunk(2)
        guidance = decoder.inference_cfg_rate * (conditional - unconditional)
        mels = mels + (next_time - time) * (conditional + guidance)
    return [mel[:, : len(output)] for mel, output in zip(mels, encoder_outputs, strict=True)]


def _append_zero_rows(condition: Tensor) -> Tensor:
    return torch.cat([condition, torch.zeros_like(condition)])
