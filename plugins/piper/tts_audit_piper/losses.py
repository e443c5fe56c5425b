"""The KL and duration losses of a checkpoint.

These are the terms of the trainer's loss that depend on the text. They are computed from the
submodules of `SynthesizerTrn`, whose `forward` also runs the vocoder and needs a compiled module.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tts_audit import Arrays, Audio, LossModel, LossRequest, Unusable, device
from tts_audit_piper.alignment import find_monotonic_alignment
from tts_audit_piper.network import seed_noise
from tts_audit_piper.preprocessing import Preprocessor

DURATION_EPSILON = 1e-6


class Gaussians(NamedTuple):
    """A diagonal Gaussian for each symbol or frame. Both tensors are `[1, channels, length]`."""

    mean: Tensor
    log_scale: Tensor


class PiperLossModel(LossModel):
    """Returns the parts `kl`, by frame, and `duration`. Their means are the trainer's metrics."""

    def __init__(self, network: Any, preprocessor: Preprocessor, speaker_id: int | None) -> None:
        self._network = network
        self._preprocessor = preprocessor
        self._speaker = None
        if speaker_id is not None:
            self._speaker = network.emb_g.weight[speaker_id][None, :, None]
        # The encoders are deterministic, and a clip is requested with several seeds in a row.
        self._get_text_encoding = lru_cache(1)(self._encode_text)
        self._get_posterior = lru_cache(1)(self._encode_audio)

    def compute_losses(self, requests: Sequence[LossRequest]) -> list[Arrays | Unusable]:
        outputs: list[Arrays | Unusable] = []
        for record, audio, seed in requests:
            try:
                outputs.append(self._compute_clip_losses(record.text or "", audio, seed))
            except Unusable as error:
                outputs.append(error)
        return outputs

    @torch.inference_mode()
    def _compute_clip_losses(self, text: str, audio: Audio, seed: int) -> Arrays:
        hidden_states, prior = self._get_text_encoding(text)
        posterior = self._get_posterior(audio)
        if prior.mean.shape[2] > posterior.mean.shape[2]:
            raise Unusable("more phoneme symbols than spectrogram frames")

        with seed_noise(seed):
            noise = torch.randn_like(posterior.mean)
            latents = posterior.mean + noise * posterior.log_scale.exp()
            latents = self._network.flow(latents, _build_mask(latents), g=self._speaker)
            symbol_indices = _align_frames(latents, prior)
            duration_loss = self._compute_duration_loss(hidden_states, symbol_indices)
        frame_prior = Gaussians(*(tensor[:, :, symbol_indices] for tensor in prior))
        kl_losses = _compute_kl_losses(latents, posterior, frame_prior)
        return {"kl": kl_losses.cpu().numpy(), "duration": duration_loss.cpu().numpy()}

    def _encode_text(self, text: str) -> tuple[Tensor, Gaussians]:
        """Return the text encoder's hidden states and the prior, for each symbol of `text`."""
        symbol_ids = torch.tensor([self._preprocessor.compute_symbol_ids(text)], device=device())
        lengths = symbol_ids.new_tensor([symbol_ids.shape[1]])
        hidden_states, mean, log_scale, _ = self._network.enc_p(symbol_ids, lengths)
        return hidden_states, Gaussians(mean, log_scale)

    def _encode_audio(self, audio: Audio) -> Gaussians:
        """Return the posterior of each spectrogram frame of `audio`."""
        spectrogram = self._preprocessor.compute_spectrogram(audio).to(device())
        lengths = torch.tensor([spectrogram.shape[2]], device=device())
        _, mean, log_scale, _ = self._network.enc_q(spectrogram, lengths, g=self._speaker)
        return Gaussians(mean, log_scale)

    def _compute_duration_loss(self, hidden_states: Tensor, symbol_indices: Tensor) -> Tensor:
        """Return the duration predictor's loss per symbol, with shape `[1]`."""
        mask = _build_mask(hidden_states)
        durations = torch.bincount(symbol_indices).to(mask)[None, None]
        if self._network.use_sdp:
            return self._network.dp(hidden_states, mask, durations, g=self._speaker) / mask.sum()
        log_durations = self._network.dp(hidden_states, mask, g=self._speaker)
        return (log_durations - (durations + DURATION_EPSILON).log()).square().mean((1, 2))


def _build_mask(sequence: Tensor) -> Tensor:
    """Return the mask `[1, 1, length]` of `sequence`, which has no padding."""
    return torch.ones_like(sequence[:, :1])


def _align_frames(latents: Tensor, prior: Gaussians) -> Tensor:
    """Return the symbol index of each frame of `latents` in the most likely alignment."""
    frames, mean, log_scale = latents[0].T, prior.mean[0], prior.log_scale[0]
    precision = (-2 * log_scale).exp()
    # Expanding the square avoids a tensor of `[frames, channels, symbols]`.
    squared_distances = (
        frames.square() @ precision
        - 2 * frames @ (mean * precision)
        + (mean.square() * precision).sum(0)
    )
    log_likelihoods = -0.5 * squared_distances - log_scale.sum(0)
    symbol_indices = find_monotonic_alignment(log_likelihoods.cpu().numpy())
    return torch.from_numpy(symbol_indices).to(latents.device)


def _compute_kl_losses(latents: Tensor, posterior: Gaussians, prior: Gaussians) -> Tensor:
    """Return each frame's estimate of KL(`posterior` || `prior`) from the sample `latents`."""
    standardized = (latents - prior.mean) / prior.log_scale.exp()
    divergences = prior.log_scale - posterior.log_scale + 0.5 * (standardized.square() - 1)
    return divergences[0].sum(0)
