"""Transcription with Whisper."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import PositiveInt

from tts_audit import (
    Audio,
    InputError,
    ModelName,
    Operational,
    Recogniser,
    Transcriber,
    compute_digest,
)
from tts_audit_standard.model_loading import hash_model_files, load_pretrained

WINDOW_SECONDS = 30
# Several times the token rate of speech in any script. It stops Whisper's repetition loops.
MAX_TOKENS_PER_SECOND = 25


class Whisper(Transcriber):
    """OpenAI's Whisper, decoded greedily, so that a clip always gets the same transcript."""

    name = "whisper"
    model: ModelName = "openai/whisper-small"
    """A hub model name or a directory."""
    batch_size: Annotated[PositiveInt, Operational] = 8
    """The maximum number of clips to transcribe in one batch."""

    def fingerprint(self) -> str:
        return compute_digest(
            self.kind, self.name, self.revision, hash_model_files(self.model, with_tokenizer=True)
        )

    def load(self) -> Recogniser:
        from transformers import WhisperForConditionalGeneration, WhisperProcessor

        parts = load_pretrained(
            WhisperForConditionalGeneration, WhisperProcessor, self.model, with_tokenizer=True
        )
        return partial(self._transcribe, *parts)

    def _transcribe(
        self, network: Any, processor: Any, clips: Sequence[Audio], language: str
    ) -> list[str]:
        """Return a transcript in `language` for each of `clips`."""
        task_options = self._get_task_options(network.generation_config, language)
        rate = processor.feature_extractor.sampling_rate
        # Whisper hallucinates words for digital silence, so all-zero windows are skipped.
        windows = [
            (index, window)
            for index, clip in enumerate(clips)
            for window in _split_into_windows(clip.at(rate))
            if window.samples.any()
        ]
        texts: list[list[str]] = [[] for _ in clips]
        for start in range(0, len(windows), self.batch_size):
            clip_indices, batch = zip(*windows[start : start + self.batch_size], strict=True)
            batch_texts = _decode_batch(network, processor, batch, task_options)
            for clip_index, text in zip(clip_indices, batch_texts, strict=True):
                texts[clip_index] += text.split()
        return [" ".join(words) for words in texts]

    def _get_task_options(self, config: Any, language: str) -> dict[str, str]:
        """Return the `generate` options for `language`, or raise if `config` lacks it."""
        code = language.lower().replace("_", "-").partition("-")[0]
        if getattr(config, "is_multilingual", False):
            if f"<|{code}|>" in config.lang_to_id:
                return {"language": code, "task": "transcribe"}
        elif code == "en":
            return {}
        raise InputError(
            f"{self.model} does not support the language {language!r}. Set `data.language` to a "
            "code such as en or zh, or choose another model.",
            "unsupported_language",
        )


def _split_into_windows(audio: Audio) -> list[Audio]:
    """Split `audio` into windows of at most 30 s, at the quietest 0.1 s of each one's last 10 s."""
    windows = []
    while audio.seconds > WINDOW_SECONDS:
        frames = audio.cut(WINDOW_SECONDS - 10, WINDOW_SECONDS).samples.reshape(100, -1)
        quietest_index = int(np.square(frames).sum(1).argmin())
        cut = WINDOW_SECONDS - 10 + (quietest_index + 0.5) / 10
        windows.append(audio.cut(0, cut))
        audio = audio.cut(cut)
    return [*windows, audio]


def _decode_batch(
    network: Any, processor: Any, batch: Sequence[Audio], task_options: dict[str, str]
) -> list[str]:
    """Return the greedy transcript of each clip in `batch`."""
    import torch

    normalized = [clip.samples / np.abs(clip.samples).max() for clip in batch]
    inputs = processor.feature_extractor(
        normalized, sampling_rate=batch[0].rate, return_tensors="pt", return_attention_mask=True
    )
    max_token_count = network.config.max_target_positions - 8
    token_limits = [
        min(int(MAX_TOKENS_PER_SECOND * (clip.seconds + 1)), max_token_count) for clip in batch
    ]
    with torch.inference_mode():
        tokens = network.generate(
            **inputs.to(network.device),
            **task_options,
            max_length=max(token_limits) + 8,
            num_beams=1,
        )
    # Each clip is truncated to its own limit, so its text does not depend on the batch.
    rows = [row[:limit] for row, limit in zip(tokens.tolist(), token_limits, strict=True)]
    return processor.batch_decode(rows, skip_special_tokens=True)
