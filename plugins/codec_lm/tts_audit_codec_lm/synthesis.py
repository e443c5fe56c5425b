"""Synthesis with a codec language model, with the seeds of several records in one batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from tts_audit import (
    Failure,
    Generation,
    Prompt,
    Request,
    Sampler,
    Synthesizer,
    check_decoding,
    device,
    gpu_has_bfloat16,
    llama_layers,
)
from tts_audit_codec_lm.model import CodecLanguageModel, Turn

PARITY_HINT = "install transformers 5.24.1"


class CodecLMSynthesizer(Synthesizer):
    @torch.no_grad()
    def __init__(self, model: CodecLanguageModel, sampler: Sampler) -> None:
        self.model = model
        self.sampler = sampler
        if gpu_has_bfloat16():
            for parameter in model.module.parameters():  # Rotary frequencies stay in float32.
                parameter.data = parameter.data.bfloat16()
        model.module.eval()
        for transformer in model.transformers:
            _check_against_full_pass(transformer)
        model.freeze()

    def speak(self, prompt: Prompt, seeds: Sequence[int]) -> Sequence[Generation]:
        return next(self.speak_many([Request(prompt, seeds)]))

    def speak_many(self, requests: Sequence[Request]) -> Iterator[Sequence[Generation]]:
        max_frames = int(self.model.limits.longest * self.model.codec.frame_rate) + 1
        conversations = []
        generators = []
        with torch.inference_mode():
            for request in requests:
                conversation = self._build_conversation(request.prompt)
                for seed in request.seeds:
                    conversations.append(conversation)
                    generators.append(torch.Generator(device()).manual_seed(seed))
            row_codes = iter(
                self.model.generate_codes(conversations, generators, self.sampler, max_frames)
            )
        for request in requests:
            yield [self._decode_codes(next(row_codes), seed) for seed in request.seeds]

    def _build_conversation(self, prompt: Prompt) -> tuple[Turn, ...]:
        """Return the turn to generate, preceded by the reference's turn if `prompt` has one."""
        final_turn = self.model.build_turn(prompt.text)
        if not prompt.reference.seconds:
            return (final_turn,)
        return self.model.build_turn(prompt.reference_text, prompt.reference), final_turn

    @torch.inference_mode()
    def _decode_codes(self, codes: Tensor | None, seed: int) -> Generation:
        if codes is None:
            return Failure("cut off")
        if not len(codes):
            return Failure("ended early")
        return self.model.codec.decode_audio(codes, seed)


def _check_against_full_pass(transformer: Any) -> None:
    """Raise if cached decoding differs from the full forward pass of `transformer`."""
    # CSM's depth decoder projects its inputs before its first layer.
    projector = getattr(transformer, "inputs_embeds_projector", None)
    input_dim = projector.in_features if projector else transformer.config.hidden_size
    inputs = torch.randn(2, 8, input_dim, generator=torch.Generator().manual_seed(0))
    inputs = inputs.to(transformer.norm.weight) * transformer.config.initializer_range
    expected = transformer(inputs_embeds=inputs, use_cache=False).last_hidden_state
    if projector:
        inputs = projector(inputs)
    layers = llama_layers(transformer)
    check_decoding(type(transformer).__name__, layers, inputs, expected, PARITY_HINT)
