"""The `noise` defense."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from tts_audit import Audio, Prompt, ServingDefense


class Noise(ServingDefense):
    """Adds white Gaussian noise to each reference, on the server side."""

    name = "noise"
    snr_db: float = Field(25, ge=-100, le=200)
    """The signal-to-noise ratio in decibels, from the reference's mean power. Lower is noisier."""

    def alter(self, prompt: Prompt, rng: np.random.Generator) -> Prompt:
        """Return `prompt` with noise from `rng` added to its reference."""
        reference = prompt.reference
        signal_rms = np.sqrt(np.square(reference.samples, dtype=float).mean())
        noise_std = signal_rms / 10 ** (self.snr_db / 20)
        noisy_samples = rng.normal(reference.samples, noise_std).astype(np.float32)
        return replace(prompt, reference=Audio(noisy_samples, reference.rate))
