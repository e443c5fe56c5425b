"""The base classes of the codec language model backends, and their shared options."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from tts_audit import (
    Accepts,
    AdaptableBackend,
    InputPath,
    Limits,
    ModelName,
    Operational,
    Recipe,
    Synthesizer,
    compute_digest,
)
from tts_audit_codec_lm.codec import Codec
from tts_audit_codec_lm.files import ModelFiles, read_trainer_progress
from tts_audit_codec_lm.resampling import Resampler

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from tts_audit_codec_lm.model import CodecLanguageModel

TRAINER_CAVEAT = (
    "The fine-tune ran for {epoch:.2f} of an epoch, so it never saw some of the listed members. "
    "They make the leak look smaller."
)


class CodecLM(AdaptableBackend):
    """A language model that continues a text with a codec's codes."""

    training_options = frozenset({"resampler"})

    model: ModelName
    """The released model or a complete merged model: a hub name or a directory."""
    checkpoint: InputPath | None = None
    """A trainer's checkpoint directory. Its weights replace those of `model`."""
    reference: bool = False
    """Prepend the reference clip as an earlier turn. Few fine-tunes are trained that way."""
    temperature: PositiveFloat
    """The sampling temperature."""
    top_k: NonNegativeInt = 50
    """Sample from this many most likely tokens; 0 disables it."""
    top_p: float = Field(1.0, gt=0, le=1)
    """The cumulative probability for nucleus sampling."""
    longest: float = Field(20, gt=0, le=60)
    """The maximum clip duration in seconds. A longer generation counts as cut off."""
    batch_size: Annotated[PositiveInt, Operational] = 64
    """The maximum number of generations per batch. Lower it to save memory."""
    resampler: Annotated[Resampler, Operational] = "soxr"
    """How the trainer converted its clips to the codec's sample rate."""

    @property
    def accepts(self) -> Accepts:
        return "reference" if self.reference else "text"

    @property
    def limits(self) -> Limits:
        return Limits(shortest=0.2, longest=self.longest, characters=1000)

    @property
    def batch_rows(self) -> int:
        return self.batch_size

    @property
    def recipe(self) -> Recipe:
        return Recipe(epochs=1, learning_rate=5e-5, batch_size=1, decay="linear", clip_norm=1.0)

    def base_fingerprint(self) -> str:
        without_paths = self.model_copy(update={"model": "", "checkpoint": None})
        options_fingerprint = super(CodecLM, without_paths).base_fingerprint()
        return compute_digest(options_fingerprint, self._locate_files().compute_fingerprint())

    def count_withheld(self, clip_count: int) -> int:
        """Return how many of `clip_count` clips a run of less than one epoch never trained on."""
        epoch = self._read_progress().get("epoch", 1)
        return round(clip_count * (1 - epoch)) if 0 < epoch < 1 else 0

    def get_training_step(self) -> int | None:
        """Return the step count in the trainer's state file, or None if there is none."""
        return self._read_progress().get("step")

    def describe(self) -> dict[str, Any]:
        progress = self._read_progress()
        if 0 < progress.get("epoch", 1) < 1:
            return {**progress, "caveat": TRAINER_CAVEAT.format(**progress)}
        return progress

    def load(self) -> Synthesizer:
        from tts_audit import Sampler
        from tts_audit_codec_lm.synthesis import CodecLMSynthesizer

        sampling_options = self.model_dump(
            include={"temperature", "top_k", "top_p", "repetition_penalty"}
        )
        return CodecLMSynthesizer(self.load_for_training(), Sampler(**sampling_options))

    @abstractmethod
    def load_for_training(self) -> "CodecLanguageModel": ...

    def tuned(self, directory: Path) -> Self:
        return self.model_copy(update={"checkpoint": directory, "adapter": None})

    def _locate_files(self) -> ModelFiles:
        return ModelFiles.locate(self.model, self.checkpoint)

    def _read_progress(self) -> dict[str, Any]:
        return read_trainer_progress(self.adapter or self.checkpoint)


class Layout(NamedTuple):
    """How a model family serializes a text and its speech as one token sequence."""

    opening: Callable[[str], list[int]]
    """Returns all tokens that precede the speech for a text."""
    slots: Sequence[range]
    """For each code of a frame, the token ids that represent its values."""
    closing: Sequence[int]
    """All tokens that follow the speech. Sampling the first one ends the generation."""


class TokenLM(CodecLM):
    """A standard Llama or Qwen model. A subclass provides `layout` and `load_codec`."""

    repetition_penalty: PositiveFloat = 1.0
    """The penalty on tokens that are already in the sequence."""

    @abstractmethod
    def layout(self, tokenizer: "Tokenizer") -> Layout:
        """Return the model's token layout, given its `tokenizer`."""

    @abstractmethod
    def load_codec(self) -> Codec:
        """Return the codec whose codes the model generates."""

    def load_for_training(self) -> "CodecLanguageModel":
        from tts_audit_codec_lm.interleaved import InterleavedCodecLM

        files, codec = self._locate_files(), self.load_codec()
        return InterleavedCodecLM(
            files, self.adapter, codec, self.limits, self.resampler, self.layout
        )
