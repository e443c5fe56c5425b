"""The `f5` backend: its options, limits, fingerprint and default recipe."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, NonNegativeFloat, PositiveInt, model_validator

from tts_audit import (
    AdaptableBackend,
    InputPath,
    Limits,
    ModelName,
    Recipe,
    Synthesizer,
    Trainee,
    compute_digest,
    content_hash,
    merge_adapter,
)
from tts_audit_f5 import files
from tts_audit_f5.limits import HOP_LENGTH, REFERENCE_LIMITS, SAMPLE_RATE, TRAINING_LIMITS

if TYPE_CHECKING:
    from f5_tts.model import CFM

    from tts_audit_f5.weights import Weights

EMA_CAVEAT = (
    "The audit used F5-TTS's averaged (EMA) weights, which take in about 1% of a change in 1,000 "
    "updates. A clean result says nothing about the online weights of the same fine-tune."
)
MAX_TRAINING_BATCH_FRAMES = 3200


class F5(AdaptableBackend):
    """F5-TTS, a flow-matching model that continues a reference clip and its transcript."""

    name = "f5"

    model: ModelName = "SWivid/F5-TTS"
    """The released model: a hub name, or a directory with the same layout."""
    checkpoint: Annotated[InputPath, AfterValidator(files.resolve_checkpoint)] | None = None
    """A fine-tune's `.pt` or `.safetensors` file, or the trainer's output directory."""
    weights: Literal["online", "ema"] | None = None
    """The checkpoint's weight set to audit. Defaults to `online` if the checkpoint has it."""
    vocab: InputPath | None = None
    """The vocabulary file. Defaults to `vocab.txt` next to `checkpoint`, then to the release's."""
    variant: files.Variant = "F5TTS_v1_Base"
    """The architecture version. A checkpoint does not record it."""
    vocoder: ModelName = "charactr/vocos-mel-24khz"
    """The Vocos model: a hub name or a directory."""
    steps: PositiveInt = 32
    """The number of Euler steps per generation."""
    guidance: NonNegativeFloat = 2.0
    """The classifier-free guidance scale."""
    half: bool = True
    """Synthesize in float16 on a GPU, as upstream does. Disable it if the output contains NaN."""

    @model_validator(mode="after")
    def _validate_checkpoint_options(self) -> Self:
        if not self.checkpoint:
            if self.weights:
                raise ValueError("`weights` requires `checkpoint`; set that, or remove `weights`")
            return self
        base_variant = files.detect_base_variant(self.checkpoint)
        if base_variant and base_variant != self.variant:
            raise ValueError(
                f"the checkpoint was fine-tuned from {base_variant}; set `variant: {base_variant}`"
            )
        return self

    @property
    def limits(self) -> Limits:
        return REFERENCE_LIMITS

    @property
    def training_limits(self) -> Limits:
        return TRAINING_LIMITS

    @property
    def recipe(self) -> Recipe:
        return Recipe(
            epochs=100,
            learning_rate=1e-5,
            batch_size=64,
            batch_seconds=MAX_TRAINING_BATCH_FRAMES * HOP_LENGTH / SAMPLE_RATE,
            warmup_steps=20_000,
            decay="linear",
            weight_decay=0.01,
            clip_norm=1.0,
        )

    def base_fingerprint(self) -> str:
        paths = [
            self._find_weights_file(),
            self._find_vocabulary_file(),
            *files.fetch_vocoder_files(self.vocoder),
        ]
        file_hashes = [content_hash(path) for path in paths]
        options = self.model_dump(exclude={"model", "checkpoint", "vocab", "vocoder"})
        return compute_digest(self.name, self.revision, options, file_hashes)

    def get_training_step(self) -> int | None:
        """Return the number of optimizer updates, or None if the weights file does not store it."""
        return self._read_weights().update_count

    def describe(self) -> dict[str, Any]:
        weights = self._read_weights()
        facts: dict[str, Any] = {"file": weights.path.name, "weights": weights.kind}
        if weights.update_count is not None:
            facts["updates"] = weights.update_count
        if self.checkpoint and weights.kind == "ema":
            facts["caveat"] = EMA_CAVEAT
        return facts

    def load(self) -> Synthesizer:
        from tts_audit_f5.networks import load_vocoder
        from tts_audit_f5.synthesis import F5Synthesizer

        vocoder = load_vocoder(*files.fetch_vocoder_files(self.vocoder))
        return F5Synthesizer(
            self._load_flow(),
            vocoder,
            step_count=self.steps,
            guidance_scale=self.guidance,
            allow_float16=self.half,
            unverified_variant=self.variant if self.checkpoint else None,
        )

    def load_for_training(self) -> Trainee:
        from tts_audit_f5.training import F5Trainee

        return F5Trainee(self._load_flow(), self._find_vocabulary_file())

    def tuned(self, directory: Path) -> "F5":
        options = {
            "checkpoint": directory / files.FINETUNED_WEIGHTS_FILE,
            "vocab": directory / files.VOCABULARY_FILE,
            "weights": None,
            "adapter": None,
        }
        return self.model_copy(update=options)

    def _load_flow(self) -> "CFM":
        from tts_audit_f5.networks import load_flow

        flow = load_flow(self._read_weights(), self._find_vocabulary_file(), self.variant)
        return merge_adapter(flow, self.adapter)

    def _read_weights(self) -> "Weights":
        from tts_audit_f5.weights import read_weights

        return read_weights(self._find_weights_file(), self.weights)

    def _find_weights_file(self) -> Path:
        if self.checkpoint:
            return self.checkpoint
        filename = f"{files.RELEASE_STEMS[self.variant]}.safetensors"
        return files.fetch_release_file(self.model, self.variant, filename)

    def _find_vocabulary_file(self) -> Path:
        if self.vocab:
            return self.vocab
        if self.checkpoint:
            sibling_path = self.checkpoint.with_name(files.VOCABULARY_FILE)
            if sibling_path.is_file():
                return sibling_path
        return files.fetch_release_file(self.model, self.variant, files.VOCABULARY_FILE)
