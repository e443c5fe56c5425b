"""Extractors that return every layer of a pretrained speech encoder."""

from typing import TYPE_CHECKING, Literal

from tts_audit import AuditError, Encoder, Extractor, ModelName, compute_digest
from tts_audit_standard.model_loading import hash_model_files

if TYPE_CHECKING:
    from tts_audit_standard.extractors.encoders import LayerEncoder


class Pretrained(Extractor):
    """The options that these extractors share."""

    revision = 2
    thread_safe = True

    model: ModelName
    precision: Literal["auto", "full"] = "auto"
    """`auto` uses half precision where it is fast and accurate; `full` is always float32."""

    def fingerprint(self) -> str:
        return compute_digest(
            self.name, self.revision, self.precision, hash_model_files(self.model)
        )

    def _build_encoder(self, encoder_class: "type[LayerEncoder]") -> Encoder:
        """Build `encoder_class`, in float32 if half precision fails the parity check."""
        if self.precision == "auto":
            try:
                return encoder_class(self.model, self.name, use_half_precision=True)
            except AuditError as error:
                if error.code != "parity_mismatch":
                    raise
        return encoder_class(self.model, self.name, use_half_precision=False)


class WavLM(Pretrained):
    """The output of every transformer layer of WavLM: the paper's record-level features."""

    name = "wavlm"

    model: ModelName = "microsoft/wavlm-large"
    """A hub model name or a directory."""

    def load(self) -> Encoder:
        from tts_audit_standard.extractors.waveform import WaveformEncoder

        return self._build_encoder(WaveformEncoder)


class Wav2Vec2(WavLM):
    """The output of every transformer layer of wav2vec 2.0."""

    name = "wav2vec2"

    model: ModelName = "facebook/wav2vec2-base-960h"
    """A hub model name or a directory."""


class Whisper(Pretrained):
    """The input and every layer of Whisper's encoder, run at the clip's own length."""

    name = "whisper"

    model: ModelName = "openai/whisper-tiny"
    """A hub model name or a directory."""

    def load(self) -> Encoder:
        from tts_audit_standard.extractors.whisper import WhisperEncoder

        return self._build_encoder(WhisperEncoder)
