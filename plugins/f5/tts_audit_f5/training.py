"""Adapts F5-TTS to the core's fine-tuning loop."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from f5_tts.model import CFM
from f5_tts.model.utils import convert_char_to_pinyin, list_str_to_idx
from safetensors.torch import save_file
from torch.nn.utils.rnn import pad_sequence

from tts_audit import Audio, Record, Trainee, Unusable, compute_flow_loss_parts, device
from tts_audit_f5 import files
from tts_audit_f5.limits import TRAINING_LIMITS
from tts_audit_f5.prompts import resample_to_model_rate


@dataclass(frozen=True)
class Example:
    mel: torch.Tensor
    """`[frames, bands]`, on the CPU."""
    symbols: list[str] = field(repr=False)


class F5Trainee(Trainee[Example]):
    module: CFM
    lora_layers = ("to_q", "to_k", "to_v", "to_out.0", "ff.0.0", "ff.2")
    mixed_precision = True
    loss_pass_count = 2

    def __init__(self, flow: CFM, vocabulary_path: Path) -> None:
        self.device = device()
        self.module = flow.to(self.device)
        self.vocabulary_path = vocabulary_path

    def example(self, record: Record, audio: Audio) -> Example:
        text = record.text or ""
        if reason := TRAINING_LIMITS.find_violation(audio.seconds, text):
            raise Unusable(reason)
        if not text.strip():
            raise Unusable("no transcript")
        mel = self.module.mel_spec(resample_to_model_rate(audio).to(self.device))
        [symbols] = convert_char_to_pinyin([text])
        return Example(mel[0].T.cpu(), symbols)

    def loss(self, batch: Sequence[Example]) -> torch.Tensor:
        mels = pad_sequence([example.mel for example in batch], batch_first=True)
        # Use upstream's band-major memory layout, so that a seed produces the same noise.
        mels = mels.mT.contiguous().mT
        lengths = torch.tensor([len(example.mel) for example in batch], device=self.device)
        symbols = [example.symbols for example in batch]
        return self.module(mels.to(self.device), symbols, lens=lengths)[0]

    def loss_parts(self, example: Example) -> dict[str, torch.Tensor]:
        """Return the flow's error on `example`, given its text and with all its frames masked."""
        tokens = list_str_to_idx([example.symbols], self.module.vocab_char_map).to(self.device)

        def predict_velocities(inputs: torch.Tensor, times: torch.Tensor) -> torch.Tensor:
            masked_mels, texts = torch.zeros_like(inputs), tokens.expand(len(times), -1)
            return self.module.transformer(inputs, masked_mels, texts, times)

        return compute_flow_loss_parts(example.mel.to(self.device), predict_velocities)

    def save(self, directory: Path) -> None:
        # Upstream loads keys without a prefix for either value of `use_ema`.
        save_file(self.module.state_dict(), directory / files.FINETUNED_WEIGHTS_FILE)
        shutil.copyfile(self.vocabulary_path, directory / files.VOCABULARY_FILE)
