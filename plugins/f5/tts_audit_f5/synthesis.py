"""Upstream's ODE sampler, batched over prompts and seeds."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from f5_tts.model import CFM
from f5_tts.model.utils import get_epss_timesteps
from torch import Tensor
from torch.nn.functional import pad
from vocos import Vocos

from tts_audit import (
    Audio,
    Generation,
    Prompt,
    Request,
    Synthesizer,
    device,
    generate_across_requests,
    iter_batches,
    pack_linears,
)
from tts_audit_f5.files import Variant
from tts_audit_f5.limits import HOP_LENGTH, SAMPLE_RATE
from tts_audit_f5.packed_dit import PackedDiTForward, check_against_upstream
from tts_audit_f5.prompts import Conditioning, prepare_conditioning
from tts_audit_f5.variants import check_variant

MAX_BATCH_FRAMES = {"cpu": 2_000, "cuda": 32_000, "mps": 4_000}
"""By device type. On a CPU, a batch that exceeds the caches is no faster."""
VARIANT_CHECK_PROMPT_COUNT = 4

Row = tuple[Conditioning, int]
"""The conditioning and the seed of one generation."""


class PromptGroup(NamedTuple):
    """The rows of a batch that share a prompt."""

    conditioning: Conditioning
    seeds: list[int]


class F5Synthesizer(Synthesizer):
    """Synthesizes without padding, which upstream's unmasked attention would attend to."""

    def __init__(
        self,
        flow: CFM,
        vocoder: Vocos,
        step_count: int,
        guidance_scale: float,
        allow_float16: bool,
        unverified_variant: Variant | None,
    ) -> None:
        self.unverified_variant = unverified_variant
        """The configured variant, until `check_variant` has passed on the first prompts."""
        self.device = device()
        use_float16 = (
            allow_float16
            and self.device.type == "cuda"
            and torch.cuda.get_device_capability()[0] >= 7
        )
        self.dtype = torch.float16 if use_float16 else torch.float32
        check_against_upstream(flow.eval().transformer)
        self.flow = flow.to(self.device, self.dtype)
        self.vocoder = vocoder.to(self.device).eval()
        pack_linears(self.flow.transformer.transformer_blocks)
        pack_linears(self.vocoder)
        self.guidance_scale = guidance_scale
        times = get_epss_timesteps(step_count, self.device, self.dtype)
        # Sway sampling with a coefficient of -1.
        self.timesteps = times - (torch.cos(torch.pi / 2 * times) - 1 + times)

    def speak(self, prompt: Prompt, seeds: Sequence[int]) -> Sequence[Generation]:
        return list(self._generate_rows(self._build_rows(prompt, seeds)))

    def speak_many(self, requests: Sequence[Request]) -> Iterator[Sequence[Generation]]:
        if self.unverified_variant:
            prompts = [request.prompt for request in requests[-VARIANT_CHECK_PROMPT_COUNT:]]
            check_variant(self.flow, self.unverified_variant, prompts)
            self.unverified_variant = None
        yield from generate_across_requests(requests, self._build_rows, self._generate_rows)

    def _build_rows(self, prompt: Prompt, seeds: Sequence[int]) -> list[Row]:
        conditioning = prepare_conditioning(prompt, self.flow.vocab_char_map)
        return [(conditioning, seed) for seed in seeds]

    @torch.inference_mode()
    def _generate_rows(self, rows: Sequence[Row]) -> Iterator[Generation]:
        def fits_budget(batch: list[Row]) -> bool:
            frame_count = sum(conditioning.frame_count for conditioning, _ in batch)
            return frame_count <= MAX_BATCH_FRAMES[self.device.type]

        for batch in iter_batches(rows, fits_budget):
            groups = _group_by_prompt(batch)
            reference_mels = [self._compute_reference_mel(group.conditioning) for group in groups]
            mels = self._solve_ode(groups, reference_mels)
            for group, reference_mel, mel in zip(groups, reference_mels, mels, strict=True):
                mel[:, : reference_mel.shape[1]] = reference_mel
                yield from self._vocode_mels(mel, group.conditioning)

    def _compute_reference_mel(self, conditioning: Conditioning) -> Tensor:
        return self.flow.mel_spec(conditioning.waveform.to(self.device)).mT.to(self.dtype)

    def _vocode_mels(self, mels: Tensor, conditioning: Conditioning) -> list[Audio]:
        """Return the audio that follows the reference in each row of `[rows, frames, bands]`."""
        reference_frames = conditioning.waveform.shape[1] // HOP_LENGTH
        generated_mels = mels[:, reference_frames:].float().mT
        waveforms = self.vocoder.decode(generated_mels) / conditioning.gain
        return [Audio(waveform, SAMPLE_RATE) for waveform in waveforms.cpu().numpy()]

    def _solve_ode(self, groups: list[PromptGroup], reference_mels: list[Tensor]) -> list[Tensor]:
        """Return each group's mels, by Euler steps from noise with classifier-free guidance."""
        dit = self.flow.transformer
        mels = [
            self._sample_noise(group, reference_mel.shape[2])
            for group, reference_mel in zip(groups, reference_mels, strict=True)
        ]
        contexts = list(map(self._build_context, groups, reference_mels))
        forward = PackedDiTForward(dit, [audio.shape[:2] for audio, _ in contexts])
        for time, step_size in zip(self.timesteps[:-1, None], self.timesteps.diff(), strict=True):
            embedded_groups = [
                dit.input_embed(mel.repeat(2, 1, 1), audio, text)
                for mel, (audio, text) in zip(mels, contexts, strict=True)
            ]
            for mel, velocity in zip(mels, forward(embedded_groups, time), strict=True):
                conditional, unconditional = velocity.chunk(2)
                guidance = (conditional - unconditional) * self.guidance_scale
                mel += step_size * (conditional + guidance)
        return mels

    def _build_context(self, group: PromptGroup, reference_mel: Tensor) -> tuple[Tensor, Tensor]:
        """Return the audio and text inputs of `group`: conditional rows, then unconditional."""
        frame_count = group.conditioning.frame_count
        padded_mel = pad(reference_mel, (0, 0, 0, frame_count - reference_mel.shape[1]))
        audio = torch.cat([padded_mel, torch.zeros_like(padded_mel)])
        tokens = group.conditioning.tokens.to(self.device)
        embed_text = self.flow.transformer.text_embed
        text = torch.cat([embed_text(tokens, frame_count, drop) for drop in (False, True)])
        seed_count = len(group.seeds)
        return audio.repeat_interleave(seed_count, 0), text.repeat_interleave(seed_count, 0)

    def _sample_noise(self, group: PromptGroup, band_count: int) -> Tensor:
        """Return `[seeds, frames, band_count]` of noise, from a separate generator per seed."""
        shape = group.conditioning.frame_count, band_count
        rows = []
        for seed in group.seeds:
            generator = torch.Generator(self.device).manual_seed(seed)
            rows.append(
                torch.randn(shape, generator=generator, device=self.device, dtype=self.dtype)
            )
        return torch.stack(rows)


def _group_by_prompt(rows: Sequence[Row]) -> list[PromptGroup]:
    """Return one group for each run of consecutive `rows` with the same `Conditioning` object."""
    groups = []
    for _, run in groupby(rows, key=lambda row: id(row[0])):
        conditionings, seeds = zip(*run, strict=True)
        groups.append(PromptGroup(conditionings[0], list(seeds)))
    return groups
