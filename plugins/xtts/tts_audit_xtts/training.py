"""Adapts XTTS-v2 to the core's fine-tuning loop.

Upstream's trainer is not imported. Importing it limits torch to one thread, and its dataset
samples records with replacement, so that some members would never be trained on.
"""

import math
import random
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import cross_entropy, pad
from torch.nn.utils.rnn import pad_sequence
from TTS.tts.layers.tortoise.arch_utils import TorchMelSpectrogram
from TTS.tts.layers.xtts.dvae import DiscreteVAE
from TTS.tts.models.xtts import Xtts

from tts_audit import Audio, Record, Trainee, Unusable, device
from tts_audit_xtts import files
from tts_audit_xtts.limits import SAMPLE_RATE, TRAINING_LIMITS
from tts_audit_xtts.synthesis import resample_to_model_rate

MIN_REFERENCE_SAMPLES = 3 * SAMPLE_RATE
MAX_REFERENCE_SAMPLES = 6 * SAMPLE_RATE
TEXT_LOSS_COEFFICIENT = 0.01
STOP_TARGET_COUNT = 4
"""The stop tokens after a clip's codes that upstream's loss includes."""
NO_DECAY_LAYER_TYPES = (torch.nn.Embedding, torch.nn.GroupNorm, torch.nn.LayerNorm)


@dataclass(frozen=True)
class Example:
    text_tokens: torch.Tensor = field(repr=False)
    waveform: torch.Tensor
    codes: torch.Tensor


class XttsTrainee(Trainee[Example]):
    lora_layers = ("c_attn", "c_proj", "c_fc")

    def __init__(
        self, network: Xtts, codec: DiscreteVAE, auxiliary_files: Mapping[str, Path]
    ) -> None:
        """`auxiliary_files` maps filenames to the files that `save` copies next to the weights."""
        self.device = device()
        self.network = network
        self.auxiliary_files = auxiliary_files
        self.module = network.gpt.to(self.device)
        self.codec = codec.to(self.device)
        self.mel_stats = network.mel_stats.to(self.device)[:, None]
        self.codec_mel_transform = TorchMelSpectrogram(mel_norm_file=None)
        self.reference_mel_transform = TorchMelSpectrogram(filter_length=2048, mel_norm_file=None)

    def example(self, record: Record, audio: Audio) -> Example:
        if reason := TRAINING_LIMITS.find_violation(audio.seconds, ""):
            raise Unusable(reason)
        text_tokens = self.network.tokenizer.tokenize_text(record.text or "", record.language)
        waveform = resample_to_model_rate(audio)
        # Encode each clip separately: in a padded batch, the last code depends on the other clips.
        mel = self.codec_mel_transform(waveform.to(self.device)) / self.mel_stats
        return Example(text_tokens, waveform[0], self.codec.get_codebook_indices(mel)[0].cpu())

    def loss(self, batch: Sequence[Example]) -> torch.Tensor:
        text_loss, speech_loss, _ = self._run_forward(batch)
        return speech_loss + TEXT_LOSS_COEFFICIENT * text_loss

    def loss_parts(self, example: Example) -> dict[str, torch.Tensor]:
        """Return the loss of each speech token of `example`, and the mean loss of its text."""
        text_loss, _, logits = self._run_forward([example])
        code_count = math.ceil(len(example.waveform) / self.module.code_stride_len)
        codes = pad(example.codes, (0, code_count - len(example.codes)))
        targets = pad(codes, (0, STOP_TARGET_COUNT), value=self.module.stop_audio_token)
        speech_losses = cross_entropy(
            logits[0].T[: len(targets)], targets.to(self.device), reduction="none"
        )
        return {"speech": speech_losses, "text": TEXT_LOSS_COEFFICIENT * text_loss}

    def _run_forward(self, batch: Sequence[Example]) -> tuple[torch.Tensor, ...]:
        """Return upstream's text loss, speech loss and speech logits for `batch`."""

        def pad_batch(sequences: list[torch.Tensor]) -> torch.Tensor:
            return pad_sequence(sequences, batch_first=True).to(self.device)

        def get_lengths(sequences: list[torch.Tensor]) -> torch.Tensor:
            return torch.tensor([len(sequence) for sequence in sequences], device=self.device)

        texts = [example.text_tokens for example in batch]
        waveforms = [example.waveform for example in batch]
        spans = [self._select_reference_span(len(waveform)) for waveform in waveforms]
        references = pad_batch(
            [waveform[start:stop] for waveform, (start, stop) in zip(waveforms, spans, strict=True)]
        )
        references = pad(references, (0, MAX_REFERENCE_SAMPLES - references.shape[1]))
        # Upstream masks the reference span's targets only in the last row, and masks four times
        # too many. In a batch of one, that can mask every target and make the loss NaN.
        mask_reference = self.module.training and len(batch) > 1
        return self.module(
            pad_batch(texts),
            get_lengths(texts),
            pad_batch([example.codes for example in batch]),
            get_lengths(waveforms),
            cond_mels=(self.reference_mel_transform(references) / self.mel_stats)[:, None],
            cond_idxs=torch.tensor(spans, device=self.device) if mask_reference else None,
        )

    def _select_reference_span(self, sample_count: int) -> tuple[int, int]:
        """Return the (start, stop) indices of the part of a clip that is used as its reference.

        The span is random in training mode, and fixed in evaluation mode.
        """
        is_training = self.module.training
        bounds = MIN_REFERENCE_SAMPLES, MAX_REFERENCE_SAMPLES
        length = random.randint(*bounds) if is_training else sum(bounds) // 2
        if length > sample_count:
            length = sample_count // 2
        start = random.randint(0, sample_count - length) if is_training else 0
        return start, start + length

    def parameter_groups(self) -> Iterable[dict[str, Any]]:
        with_decay: list[torch.Tensor] = []
        without_decay: list[torch.Tensor] = []
        for layer in self.module.modules():
            for name, parameter in layer.named_parameters(recurse=False):
                if name == "bias" or isinstance(layer, NO_DECAY_LAYER_TYPES):
                    without_decay.append(parameter)
                else:
                    with_decay.append(parameter)
        return [{"params": with_decay}, {"params": without_decay, "weight_decay": 0.0}]

    def save(self, directory: Path) -> None:
        state_dict = {key: tensor.cpu() for key, tensor in self.network.state_dict().items()}
        torch.save({"model": state_dict}, directory / files.WEIGHTS_FILE)
        for filename, source_path in self.auxiliary_files.items():
            shutil.copyfile(source_path, directory / filename)
