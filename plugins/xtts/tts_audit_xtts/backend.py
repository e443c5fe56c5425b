"""The `xtts` backend: its options, limits, fingerprint and default recipe."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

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
    content_hash,
    fetch_model,
    merge_adapter,
)
from tts_audit_xtts import files
from tts_audit_xtts.limits import REFERENCE_LIMITS, TRAINING_LIMITS

if TYPE_CHECKING:
    from TTS.tts.models.xtts import Xtts

SAMPLING_OPTIONS = {"temperature", "top_k", "top_p", "repetition_penalty"}
MAX_EVALUATION_CLIPS = 256

TRAINER_CAVEAT = (
    "XTTS's own trainer holds out evaluation clips, skips those over about 11 s and draws the rest "
    "with replacement. Listed members that it never saw make the leak look smaller."
)


class XTTS(AdaptableBackend):
    """XTTS-v2, an autoregressive model that clones a voice from a clip without its transcript."""

    name = "xtts"
    languages = frozenset("ar cs de en es fr hi hu it ja ko nl pl pt ru tr zh zh-cn".split())  # noqa: SIM905

    model: ModelName = "coqui/XTTS-v2"
    """The released model: a hub name, or a directory with the same layout."""
    checkpoint: Annotated[InputPath, AfterValidator(files.resolve_checkpoint)] | None = None
    """A fine-tune's `.pth` file, or the trainer's run directory."""
    vocab: InputPath | None = None
    """The vocabulary file. Defaults to `vocab.json` next to `checkpoint`, then to the release's."""
    temperature: PositiveFloat | None = None
    """The sampling temperature. Defaults to the value in the release's `config.json`."""
    top_k: NonNegativeInt | None = None
    """Sample from this many most likely tokens; 0 disables it. Defaults to `config.json`."""
    top_p: float | None = Field(None, gt=0, le=1)
    """The cumulative probability for nucleus sampling. Defaults to `config.json`."""
    repetition_penalty: PositiveFloat | None = None
    """The penalty on previously sampled tokens. Defaults to `config.json`."""
    batch_size: Annotated[PositiveInt, Operational] = 64
    """The maximum number of generations per batch. Lower it to save memory."""

    @property
    def limits(self) -> Limits:
        return REFERENCE_LIMITS

    @property
    def training_limits(self) -> Limits:
        return TRAINING_LIMITS

    @property
    def batch_rows(self) -> int:
        return self.batch_size

    @property
    def recipe(self) -> Recipe:
        return Recipe(
            epochs=10, learning_rate=5e-6, batch_size=4, betas=(0.9, 0.96), weight_decay=0.01
        )

    def base_fingerprint(self) -> str:
        optional_paths = [fetch_model(self.model, [name]) / name for name in files.TRAINING_FILES]
        paths = [self._find_weights_file(), self._find_vocabulary_file()]
        paths += [path for path in optional_paths if path.is_file()]
        file_hashes = [content_hash(path) for path in paths]
        config = self._read_config().model_dump()
        return compute_digest(self.name, self.revision, config, file_hashes)

    def count_withheld(self, clip_count: int) -> int:
        """Return the expected number of clips, out of `clip_count`, that Coqui's trainer never saw.

        Without an evaluation list, it holds out 1% of the clips, up to `MAX_EVALUATION_CLIPS`.
        It samples the rest with replacement.
        """
        evaluation_count = min(clip_count // 100, MAX_EVALUATION_CLIPS)
        checkpoint = self._read_checkpoint()
        step = checkpoint.get("step")
        if not isinstance(step, int):
            return evaluation_count
        config = checkpoint.get("config")
        batch_size = config.get("batch_size") if isinstance(config, dict) else None
        sample_count = step * (batch_size or self.recipe.batch_size)
        training_count = clip_count - evaluation_count
        unseen_probability = (1 - 1 / training_count) ** sample_count
        return evaluation_count + round(training_count * unseen_probability)

    def get_training_step(self) -> int | None:
        """Return the trainer's step count in `checkpoint`, or None if it has none."""
        step = self._read_checkpoint().get("step")
        return step if isinstance(step, int) else None

    def describe(self) -> dict[str, Any]:
        path = self._find_weights_file()
        sampling = self._read_config().model_dump(include=SAMPLING_OPTIONS)
        facts = {"file": path.name, "sampling": sampling}
        step = self.get_training_step()
        if step is None:
            return facts
        caveat = TRAINER_CAVEAT
        latest_step = max(files.find_periodic_checkpoints(path.parent), default=0)
        if latest_step > step:
            caveat += f" The run's later checkpoint_{latest_step}.pth was not audited."
        return {**facts, "step": step, "caveat": caveat}

    def load(self) -> Synthesizer:
        from tts_audit_xtts.synthesis import XttsSynthesizer

        return XttsSynthesizer(self._load_network(), self._read_config(), self.batch_size)

    def load_for_training(self) -> Trainee:
        from tts_audit_xtts.networks import load_codec, load_mel_stats
        from tts_audit_xtts.training import XttsTrainee

        codec_path = files.fetch_release_file(self.model, files.CODEC_FILE)
        mel_stats_path = files.fetch_release_file(self.model, files.MEL_STATS_FILE)
        config_path = files.fetch_release_file(self.model, files.CONFIG_FILE)
        network = self._load_network()
        network.mel_stats = load_mel_stats(mel_stats_path)
        auxiliary_files = {
            files.CONFIG_FILE: config_path,
            files.VOCABULARY_FILE: self._find_vocabulary_file(),
        }
        return XttsTrainee(network, load_codec(codec_path), auxiliary_files)

    def tuned(self, directory: Path) -> "XTTS":
        options = {
            "checkpoint": directory / files.WEIGHTS_FILE,
            "vocab": directory / files.VOCABULARY_FILE,
            "adapter": None,
        }
        return self.model_copy(update=options)

    def _load_network(self) -> "Xtts":
        from tts_audit_xtts.networks import load_network

        network = load_network(
            self._find_weights_file(), self._find_vocabulary_file(), self._read_config().sizes
        )
        return merge_adapter(network, self.adapter)

    def _read_checkpoint(self) -> dict[str, Any]:
        """Return the content of `checkpoint`, or an empty dict if the option is not set."""
        from tts_audit_xtts.weights import read_xtts_checkpoint

        return read_xtts_checkpoint(self.checkpoint) if self.checkpoint else {}

    def _read_config(self) -> files.ModelConfig:
        """Return the release's config, overridden by the sampling options that are set.

        A training run's own config.json is ignored, because it contains only class defaults.
        """
        config = files.read_config(files.fetch_release_file(self.model, files.CONFIG_FILE))
        overrides = self.model_dump(include=SAMPLING_OPTIONS, exclude_none=True)
        return config.model_copy(update=overrides)

    def _find_weights_file(self) -> Path:
        return self.checkpoint or files.fetch_release_file(self.model, files.WEIGHTS_FILE)

    def _find_vocabulary_file(self) -> Path:
        sibling_path = self.checkpoint and self.checkpoint.with_name(files.VOCABULARY_FILE)
        for path in (self.vocab, sibling_path):
            if path and path.exists():
                return path
        return files.fetch_release_file(self.model, files.VOCABULARY_FILE)
