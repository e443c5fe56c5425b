"""The `cosyvoice2` backend: its options, limits, fingerprint and default recipe."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from tts_audit import (
    AdaptableBackend,
    InputPath,
    Limits,
    ModelName,
    Operational,
    Recipe,
    Synthesizer,
    Trainee,
    compute_digest,
)
from tts_audit_cosyvoice2.files import ModelFiles
from tts_audit_cosyvoice2.limits import REFERENCE_LIMITS, TRAINING_LIMITS
from tts_audit_cosyvoice2.source import CosyVoiceSource


def _wrap_single_path(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


class CosyVoice2(AdaptableBackend):
    """CosyVoice2: a language model generates speech tokens, and a flow model decodes them."""

    name = "cosyvoice2"
    training_options = frozenset({"tune"})

    source: InputPath | None = None
    """A clone of CosyVoice. Defaults to `$COSYVOICE_SOURCE`, then to an importable `cosyvoice`."""
    model: ModelName = "FunAudioLLM/CosyVoice2-0.5B"
    """The released model: a hub name, or a directory with the same layout."""
    checkpoint: Annotated[tuple[InputPath, ...], BeforeValidator(_wrap_single_path)] = ()
    """A fine-tune's checkpoint file or directory, or a list of them. Each replaces one network."""
    tune: Annotated[Literal["both", "llm", "flow"], Operational] = "both"
    """The networks that fine-tuning updates."""

    @property
    def limits(self) -> Limits:
        return REFERENCE_LIMITS

    @property
    def training_limits(self) -> Limits:
        return TRAINING_LIMITS

    @property
    def recipe(self) -> Recipe:
        return Recipe(
            epochs=200,
            learning_rate=1e-5,
            batch_seconds=40,  # 2000 mel frames
            batch_size=40,
            accumulation=2,
            clip_norm=5,
        )

    def base_fingerprint(self) -> str:
        source_fingerprint = CosyVoiceSource.locate(self.source).compute_fingerprint()
        files_fingerprint = self._locate_files().compute_fingerprint()
        return compute_digest(
            self.kind, self.name, self.revision, source_fingerprint, files_fingerprint
        )

    def describe(self) -> dict[str, Any]:
        weights_files = self._locate_files().find_weights_files()
        return {
            "source": CosyVoiceSource.locate(self.source).describe(),
            "weights": {name: str(path) for name, path in weights_files.items()},
            "torch": version("torch"),  # The tokens of a seed depend on the version.
        }

    def load(self) -> Synthesizer:
        with CosyVoiceSource.locate(self.source).import_context():
            from tts_audit_cosyvoice2.synthesizer import CosySynthesizer

            return CosySynthesizer(self._locate_files(), self.adapter)

    def load_for_training(self) -> Trainee:
        with CosyVoiceSource.locate(self.source).import_context():
            from tts_audit_cosyvoice2.trainee import CosyTrainee

            network_names = ("llm", "flow") if self.tune == "both" else (self.tune,)
            return CosyTrainee(self._locate_files(), network_names, self.adapter)

    def tuned(self, directory: Path) -> "CosyVoice2":
        return self.model_copy(update={"checkpoint": (directory,), "adapter": None})

    def _locate_files(self) -> ModelFiles:
        return ModelFiles.locate(self.model, self.checkpoint)
