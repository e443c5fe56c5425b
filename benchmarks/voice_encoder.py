"""Resemblyzer's pretrained speaker encoder: `pip install --no-deps resemblyzer`.

It gives the paper's speaker-level attack a speaker embedding where ECAPA can't be downloaded.
"""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import librosa
import numpy as np
import torch

from tts_audit import Audio, Encoder, Extractor, compute_power_spectra

SAMPLE_RATE, WINDOW_FRAMES, STRIDE_FRAMES = 16_000, 160, 120


class Resemblyzer(Extractor):
    """The mean embedding of 1.6 s windows, after raising the level and cutting the silences."""

    name = "resemblyzer"
    gives = "utterance"

    def load(self) -> Encoder:
        package = find_spec("resemblyzer")
        assert package and package.origin, __doc__
        weights = torch.load(
            Path(package.origin).with_name("pretrained.pt"), "cpu", weights_only=True
        )
        lstm, linear = torch.nn.LSTM(40, 256, 3, batch_first=True), torch.nn.Linear(256, 256)
        layers = torch.nn.ModuleDict({"lstm": lstm, "linear": linear})
        layers.load_state_dict({key: weights["model_state"][key] for key in layers.state_dict()})
        filters = librosa.filters.mel(sr=SAMPLE_RATE, n_fft=400, n_mels=40)

        def compute_windows(clip: Audio) -> torch.Tensor:
            samples = clip.at(SAMPLE_RATE).samples
            gain = max(10 ** (-30 / 20) / samples.std(), 1)
            mel = compute_power_spectra(samples * np.float32(gain), 400, 160) @ filters.T
            energy = np.convolve(mel.sum(1), np.ones(19), "same")[: len(mel)]
            voiced_frames = mel[energy > energy.max() / 1000]
            padding = WINDOW_FRAMES - len(voiced_frames)
            if padding < 0:
                padding %= STRIDE_FRAMES
            padded_frames = np.pad(voiced_frames, ((0, padding), (0, 0)), "wrap")
            return torch.from_numpy(padded_frames).unfold(0, WINDOW_FRAMES, STRIDE_FRAMES).mT

        def encode_clips(clips: Sequence[Audio]) -> list[torch.Tensor]:
            parts = [compute_windows(clip) for clip in clips]
            _, (hidden_states, _) = lstm(torch.cat(parts))
            embeddings = torch.nn.functional.normalize(linear(hidden_states[-1]).relu())
            return [part.mean(0)[None, None] for part in embeddings.split([len(p) for p in parts])]

        return encode_clips
