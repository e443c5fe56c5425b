"""Each network's loss by token or frame. Upstream returns only means, in a random mode."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, pad

from tts_audit import compute_flow_loss_parts, device
from tts_audit_cosyvoice2.frontend import PromptFeatures
from tts_audit_cosyvoice2.tokens import embed_sequence


def compute_token_losses(llm: Any, text_tokens: Tensor, speech_tokens: Tensor) -> Tensor:
    """Return the loss of each of `speech_tokens` and of the stop token, after the whole text."""
    inputs = embed_sequence(llm, text_tokens, speech_tokens)
    states, _ = llm.llm(inputs[None], torch.tensor([len(inputs)], device=device()))
    targets = pad(speech_tokens, (0, 1), value=llm.speech_token_size).long().to(device())
    logits = llm.llm_decoder(states[0, -len(targets) :])
    return cross_entropy(logits, targets, reduction="none")


def compute_flow_losses(flow: Any, features: PromptFeatures) -> dict[str, Tensor]:
    """Return the error of `flow` on the mel in `features`, without streaming or a prompt."""
    tokens = features.speech_tokens[None].to(device())
    lengths = torch.tensor([tokens.shape[1]], device=device())
    hidden, _ = flow.encoder(flow.input_embedding(tokens), lengths, streaming=False)
    encoded = flow.encoder_proj(hidden).mT
    speaker = flow.spk_embed_affine_layer(normalize(features.speaker_embedding[None].to(device())))

    def predict_velocities(inputs: Tensor, times: Tensor) -> Tensor:
        mels = inputs.mT
        mask, prompts = torch.ones_like(mels[:, :1]), torch.zeros_like(mels)
        conditions, speakers = encoded.expand_as(mels), speaker.expand(len(times), -1)
        estimator = flow.decoder.estimator
        return estimator(mels, mask, conditions, times, speakers, prompts, streaming=False).mT

    return compute_flow_loss_parts(features.mel.to(device()), predict_velocities)
