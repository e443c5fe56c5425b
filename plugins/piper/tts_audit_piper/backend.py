"""The `piper` backend's options."""

from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from tts_audit import (
    Accepts,
    Backend,
    InputError,
    InputPath,
    LossModel,
    Synthesizer,
    compute_digest,
    content_hash,
)
from tts_audit_piper.files import (
    CONFIG_SUFFIX,
    ONNX_SUFFIX,
    VoiceNameOrPath,
    find_voice_config,
    get_speaker_id,
    read_voice_config,
    resolve_voice_file,
)

if TYPE_CHECKING:
    from tts_audit_piper.checkpoint import Checkpoint

SYNTHESIS_OPTIONS = {"speaker", "noise_scale", "noise_w_scale"}


class Piper(Backend):
    """A Piper voice, exported to ONNX or as a training checkpoint. Its only input is text."""

    name = "piper"
    thread_safe = True

    model: VoiceNameOrPath | None = None
    """A voice of rhasspy/piper-voices, such as `en_US-ljspeech-medium`, or an .onnx file."""
    checkpoint: InputPath | None = None
    """Instead of `model`: a .ckpt file of Piper's trainer. It also gives the loss."""
    config: InputPath | None = None
    """The voice's JSON config, for `checkpoint`. By default, the only one in its directory."""
    trim_silence: bool = True
    """Whether the loss is computed without leading and trailing silence, as in the trainer."""
    speaker: str | None = None
    """For a voice with several speakers: the name of the one to audit."""
    noise_scale: float = Field(0, ge=0, le=2)
    """The scale of the acoustic noise. With both scales at 0, each text is generated once."""
    noise_w_scale: float = Field(0, ge=0, le=2)
    """The scale of the phoneme duration noise."""

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if (self.model is None) == (self.checkpoint is None):
            raise ValueError("give either `model` (an ONNX voice) or `checkpoint` (a .ckpt file)")
        if self.model and (self.config or not self.trim_silence):
            raise ValueError("`config` and `trim_silence` apply to `checkpoint` only; remove them")
        if self.checkpoint:
            # The core replaces a trainer's directory with its checkpoints after validation.
            has_local_config = self.checkpoint.is_file() or self.config is not None
        else:
            has_local_config = str(self.model).endswith(ONNX_SUFFIX)
        if has_local_config or (self.model and self.speaker is not None):
            get_speaker_id(self._read_voice_config(), self.speaker)
        return self

    @property
    def accepts(self) -> Accepts:
        return "text" if self.speaker is None else "voice"

    @property
    def can_compute_losses(self) -> bool:
        return self.checkpoint is not None

    @property
    def loss_family(self) -> str:
        """Return a hash of the hyperparameters that set the scale of the losses."""
        if not self.checkpoint:
            return self.name
        checkpoint = self._read_checkpoint()
        return compute_digest(
            checkpoint.spectrogram.model_dump(),
            checkpoint.architecture.model_dump(include={"inter_channels", "use_sdp"}),
        )

    @property
    def ignores_seeds(self) -> bool:
        return not (self.noise_scale or self.noise_w_scale)

    @property
    def seeded(self) -> bool:
        """Return whether output is reproducible. The ONNX graph's noise can't be seeded."""
        return self.ignores_seeds or self.checkpoint is not None

    def count_withheld(self, clip_count: int) -> int:
        """Return the trainer's holdout of `clip_count`: a random 10% plus 5 test clips."""
        return clip_count // 10 + 5

    def fingerprint(self) -> str:
        weights_hash = content_hash(self._resolve_weights_path())
        file_hashes = [content_hash(self._resolve_config_path()), weights_hash]
        options = self.model_dump(include=SYNTHESIS_OPTIONS)
        if self.checkpoint:
            # Releases of piper-tts differ in their phonemes.
            options |= {"trim_silence": self.trim_silence, "piper_tts": version("piper-tts")}
        return compute_digest(self.name, self.revision, file_hashes, options)

    def describe(self) -> dict[str, Any]:
        if self.model:
            return {"voice": self._resolve_weights_path().stem}
        description = {
            "checkpoint": self._resolve_weights_path().name,
            "config": self._resolve_config_path().name,
            "piper_tts": version("piper-tts"),
        }
        if self.speaker is not None:
            description["caveat"] = (
                "This checkpoint has several speakers, and every clip was tested as the one in "
                "`speaker`. The result does not apply to the clips of the others."
            )
        return description

    def get_training_step(self) -> int | None:
        """Return Lightning's `global_step`. It counts both optimizers, so two for each batch."""
        return self._read_checkpoint().global_step if self.checkpoint else None

    def load(self) -> Synthesizer:
        from tts_audit_piper.synthesis import PiperSynthesizer, load_onnx_session

        voice_config = self._read_voice_config()
        settings = {
            "speaker_id": get_speaker_id(voice_config, self.speaker),
            "noise_scale": self.noise_scale,
            "noise_w_scale": self.noise_w_scale,
        }
        if self.model:
            session = load_onnx_session(self._resolve_weights_path(), voice_config["num_speakers"])
            return PiperSynthesizer(session, voice_config, settings)

        from tts_audit_piper.network import NetworkSession, load_network, seed_noise

        session = NetworkSession(load_network(self._read_checkpoint()))
        if self.ignores_seeds:
            return PiperSynthesizer(session, voice_config, settings)
        return PiperSynthesizer(session, voice_config, settings, seed_noise)

    def load_loss_model(self) -> LossModel:
        if not self.checkpoint:
            return super().load_loss_model()

        from tts_audit_piper.losses import PiperLossModel
        from tts_audit_piper.network import load_network
        from tts_audit_piper.preprocessing import Preprocessor

        checkpoint, voice_config = self._read_checkpoint(), self._read_voice_config()
        return PiperLossModel(
            load_network(checkpoint),
            Preprocessor(voice_config, checkpoint.spectrogram, self.trim_silence),
            get_speaker_id(voice_config, self.speaker),
        )

    def _resolve_weights_path(self) -> Path:
        if self.model:
            return resolve_voice_file(self.model, ONNX_SUFFIX)
        assert self.checkpoint
        if self.checkpoint.is_dir():
            raise InputError(
                f"checkpoint: {self.checkpoint} is a directory. Name a .ckpt file. Only `target` "
                "takes a directory, which must have files named epoch=*.ckpt.",
                "no_checkpoints",
            )
        return self.checkpoint

    def _resolve_config_path(self) -> Path:
        if self.model:
            return resolve_voice_file(self.model, CONFIG_SUFFIX)
        return self.config or find_voice_config(self._resolve_weights_path())

    def _read_voice_config(self) -> dict[str, Any]:
        return read_voice_config(self._resolve_config_path())

    def _read_checkpoint(self) -> "Checkpoint":
        """Return the checkpoint. Raise `InputError` if it does not match the voice's config."""
        from tts_audit_piper.checkpoint import read_piper_checkpoint

        checkpoint = read_piper_checkpoint(self._resolve_weights_path())
        checkpoint.validate_voice_config(self._read_voice_config(), self._resolve_config_path())
        return checkpoint
