"""Synthesizes waveforms from prompts, with the seeds of several records in one batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch.nn.utils import parametrize
from torchaudio.functional import resample
from TTS.tts.models.xtts import Xtts

from tts_audit import (
    Audio,
    Failure,
    Generation,
    Prompt,
    Request,
    Synthesizer,
    Unusable,
    device,
    generate_across_requests,
    iter_batches,
)
from tts_audit_xtts.files import ModelConfig
from tts_audit_xtts.limits import REFERENCE_LIMITS, SAMPLE_RATE
from tts_audit_xtts.sampling import build_prefix, check_against_full_pass, generate_latents


@dataclass(frozen=True)
class Conditioning:
    """The model inputs that all seeds of a prompt share."""

    prefix: torch.Tensor
    speaker_embedding: torch.Tensor


Row = tuple[Conditioning, int]
"""The conditioning and the seed of one generation."""


def resample_to_model_rate(audio: Audio) -> torch.Tensor:
    """Return `audio` as `[1, samples]` at `SAMPLE_RATE`, clipped to [-1, 1]."""
    return resample(torch.tensor(audio.samples)[None], audio.rate, SAMPLE_RATE).clip(-1, 1)


class XttsSynthesizer(Synthesizer):
    def __init__(self, network: Xtts, config: ModelConfig, batch_size: int) -> None:
        self.device = device()
        self.network = network.to(self.device)
        self.config = config
        self.batch_size = batch_size
        max_seconds = min(config.gpt_cond_len, config.max_ref_len, REFERENCE_LIMITS.longest)
        self.limits = replace(REFERENCE_LIMITS, longest=max_seconds)
        with torch.inference_mode():
            check_against_full_pass(network.gpt)

    def speak(self, prompt: Prompt, seeds: Sequence[int]) -> Sequence[Generation]:
        return self._generate_rows(self._build_rows(prompt, seeds))

    def speak_many(self, requests: Sequence[Request]) -> Iterator[Sequence[Generation]]:
        yield from generate_across_requests(requests, self._build_rows, self._generate_rows)

    @torch.inference_mode()
    def _build_rows(self, prompt: Prompt, seeds: Sequence[int]) -> list[Row]:
        """Return one row per seed. Raise `Unusable` if the model can't process `prompt`."""
        if reason := self.limits.find_violation(prompt.reference.seconds, prompt.text):
            raise Unusable(reason)
        network, config = self.network, self.config
        text_tokens = network.tokenizer.tokenize_text(prompt.text.strip().lower(), prompt.language)
        waveform = resample_to_model_rate(prompt.reference).to(self.device)
        if not waveform.any():
            raise Unusable("silent reference")
        if config.sound_norm_refs:
            waveform = waveform / waveform.abs().max() * 0.75
        [conditioning_latents] = network.get_gpt_cond_latents(
            waveform, SAMPLE_RATE, config.gpt_cond_len, config.gpt_cond_chunk_len
        )
        speaker_embedding = network.get_speaker_embedding(waveform, SAMPLE_RATE)
        prefix = build_prefix(network.gpt, conditioning_latents, text_tokens.to(self.device))
        conditioning = Conditioning(prefix, speaker_embedding)
        return [(conditioning, seed) for seed in seeds]

    @torch.inference_mode()
    def _generate_rows(self, rows: Sequence[Row]) -> list[Generation]:
        generations: list[Generation] = []
        for batch in iter_batches(rows, lambda candidate: len(candidate) <= self.batch_size):
            inputs = [(conditioning.prefix, seed) for conditioning, seed in batch]
            batch_latents = generate_latents(self.network.gpt, self.config, inputs)
            with parametrize.cached():
                for latents, (conditioning, _) in zip(batch_latents, batch, strict=True):
                    generations.append(self._vocode_latents(latents, conditioning))
        return generations

    def _vocode_latents(
        self, latents: torch.Tensor | None, conditioning: Conditioning
    ) -> Generation:
        """Return the audio of one row. Padding in a batch would change its last 0.1 s."""
        if latents is None:
            return Failure("cut off")
        vocoder = self.network.hifigan_decoder
        waveform = vocoder(latents[None], g=conditioning.speaker_embedding)
        return Audio(waveform.flatten().cpu().numpy(), vocoder.output_sample_rate)
