"""The `csm` backend."""

from typing import TYPE_CHECKING, Annotated

from pydantic import NonNegativeInt, PositiveFloat

from tts_audit import ModelName, Operational
from tts_audit_codec_lm.backend import CodecLM
from tts_audit_codec_lm.resampling import Resampler

if TYPE_CHECKING:
    from tts_audit_codec_lm.model import CodecLanguageModel


class Csm(CodecLM):
    """Sesame CSM, which generates Mimi's codes with a backbone and a depth decoder."""

    name = "csm"

    model: ModelName = "sesame/csm-1b"
    """The released model or a complete merged model: a hub name or a directory."""
    voice: NonNegativeInt = 0
    """The speaker id that preceded each text in fine-tuning."""
    temperature: PositiveFloat = 0.9
    """The sampling temperature of both transformers."""
    resampler: Annotated[Resampler, Operational] = "ffmpeg"
    """How the trainer converted its clips to 24 kHz. The default is that of `datasets` 4."""

    def load_for_training(self) -> "CodecLanguageModel":
        from tts_audit_codec_lm.depth_decoder import DepthDecoderCodecLM

        files = self._locate_files()
        return DepthDecoderCodecLM(files, self.adapter, self.limits, self.resampler, self.voice)
