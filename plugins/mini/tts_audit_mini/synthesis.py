"""Synthesis with the `mini` network."""

from collections.abc import Sequence

import torch

from tts_audit import Audio, Prompt, Synthesizer, device
from tts_audit_mini.network import Network, tokenize
from tts_audit_mini.spectra import compute_log_mel, invert_log_mel

DURATION_NOISE_STD = 0.2
MAX_FRAMES = 4000


class MiniSynthesizer(Synthesizer):
    def __init__(self, network: Network) -> None:
        self.network = network.eval()

    @torch.inference_mode()
    def speak(self, prompt: Prompt, seeds: Sequence[int]) -> list[Audio]:
        tokens = tokenize(prompt.text)
        reference = compute_log_mel(prompt.reference)
        summary = self.network.summarize_reference(reference)[None].to(device())
        states, log_durations = self.network.encode(tokens[None].to(device()), summary)

        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        noise = torch.stack(
            [torch.randn(len(tokens), generator=generator) for generator in generators]
        )
        duration_fractions = (log_durations + DURATION_NOISE_STD * noise.to(device())).softmax(-1)
        # The output has the reference's speaking rate, so all generations have the same length and
        # need no padding.
        frames_per_token = len(reference) / len(tokenize(prompt.reference_text or prompt.text))
        frame_count = min(max(round(frames_per_token * len(tokens)), 8), MAX_FRAMES)
        mels = self.network.decode(
            states.expand(len(seeds), -1, -1), duration_fractions * frame_count, summary
        )
        return invert_log_mel(mels, generators)
