"""The base class of a loaded codec language model, for training and synthesis."""

import shutil
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tts_audit import Audio, Limits, Record, Sampler, Trainee, Unusable, device, pack_linears
from tts_audit_codec_lm.codec import Codec
from tts_audit_codec_lm.files import ModelFiles
from tts_audit_codec_lm.loading import suppress_transformers_logging
from tts_audit_codec_lm.resampling import Resampler, resample_audio


@dataclass(frozen=True, eq=False)
class Turn:
    """One turn of a conversation: a text and its speech."""

    text_tokens: Tensor = field(repr=False)
    """All tokens before the speech."""
    codes: Tensor | None = None
    """The speech as `[frames, codes]`, or None if it is to be generated."""


class CodecLanguageModel(Trainee[Turn]):
    lora_layers = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
    mixed_precision = True

    def __init__(
        self, network: Any, codec: Codec, files: ModelFiles, limits: Limits, resampler: Resampler
    ) -> None:
        self.network = network.to(device())
        self.codec = codec
        self.files = files
        self.limits = limits
        self.resampler = resampler

    @property
    @abstractmethod
    def transformers(self) -> Sequence[Any]:
        """The modules that run in the core's batched decoder."""

    @abstractmethod
    def tokenize_text(self, text: str) -> list[int]:
        """Return all tokens that precede the speech for `text`, including control tokens."""

    @abstractmethod
    def generate_codes(
        self,
        conversations: Sequence[tuple[Turn, ...]],
        generators: Sequence[torch.Generator],
        sampler: Sampler,
        max_frames: int,
    ) -> list[Tensor | None]:
        """Return the codes of each conversation's last turn, or None if it exceeds `max_frames`."""

    def build_turn(self, text: str, audio: Audio | None = None) -> Turn:
        """Return the turn for `text` and `audio`. Raise `Unusable` if they violate `limits`."""
        seconds = audio.seconds if audio else self.limits.shortest
        if reason := self.limits.find_violation(seconds, text):
            raise Unusable(reason)
        if not text.strip():
            raise Unusable("no transcript")
        text_tokens = torch.tensor(self.tokenize_text(text), device=device())
        return Turn(text_tokens, self.codec.encode_audio(audio) if audio else None)

    def example(self, record: Record, audio: Audio) -> Turn:
        resampled = resample_audio(audio, self.codec.rate, self.resampler)
        return self.build_turn(record.text or "", resampled)

    def freeze(self) -> None:
        pack_linears(self.module.eval())

    def save(self, directory: Path) -> None:
        with suppress_transformers_logging():
            self.network.save_pretrained(directory)
        for path in self.files.list_auxiliary_files():
            shutil.copyfile(path, directory / path.name)
