"""The `orpheus` backend: a Llama that generates seven SNAC codes per frame."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PositiveFloat

from tts_audit import InputError, ModelName, Operational, fetch_model, read_checkpoint
from tts_audit_codec_lm.backend import Layout, TokenLM
from tts_audit_codec_lm.codec import Codec
from tts_audit_codec_lm.files import CONFIG_FILE, read_sanitized_json
from tts_audit_codec_lm.resampling import Resampler

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from torch import Tensor

TEXT_PREFIX_TOKENS = 128259, 128000
TEXT_SUFFIX_TOKENS = 128009, 128260, 128261, 128257
SPEECH_SUFFIX_TOKENS = 128258, 128262
FIRST_CODE_TOKEN = 128266
CODEBOOK_SIZE = 4096
CODES_PER_FRAME = 7
LEVEL_SLOTS = [0], [1, 4], [2, 3, 5, 6]
"""The indices within a frame of SNAC's coarse, middle and fine codes."""


class Snac(Codec):
    def encode(self, waveform: "Tensor") -> "Tensor":
        levels = self.network.encode(waveform)
        codes = levels[0].new_zeros(levels[0].shape[1], CODES_PER_FRAME)
        for slots, level in zip(LEVEL_SLOTS, levels, strict=True):
            codes[:, slots] = level.view(-1, len(slots))
        # Training drops a frame whose coarse code equals that of the previous frame.
        coarse_codes = codes[:, 0]
        has_changed = coarse_codes.diff(prepend=coarse_codes[:1] + 1) != 0
        return codes[has_changed]

    def decode(self, codes: "Tensor") -> "Tensor":
        return self.network.decode([codes[:, slots].reshape(1, -1) for slots in LEVEL_SLOTS])


class Orpheus(TokenLM):
    """Orpheus, a Llama of 3 billion parameters that generates SNAC's codes."""

    name = "orpheus"

    model: ModelName = "canopylabs/orpheus-3b-0.1-ft"
    """The released model or a complete merged model: a hub name or a directory."""
    codec: ModelName = "hubertsiuzdak/snac_24khz"
    """The SNAC model: a hub name or a directory."""
    voice: str | None = None
    """The speaker name that preceded each text in fine-tuning: the data's `source`, if any."""
    temperature: PositiveFloat = 0.6
    """The sampling temperature."""
    top_p: float = Field(0.95, gt=0, le=1)
    """The cumulative probability for nucleus sampling."""
    repetition_penalty: PositiveFloat = 1.1
    """The penalty on tokens that are already in the sequence."""
    resampler: Annotated[Resampler, Operational] = "torchaudio"
    """How the trainer converted its clips to 24 kHz. The default is that of Unsloth's notebook."""

    def layout(self, tokenizer: "Tokenizer") -> Layout:
        def tokenize_text(text: str) -> list[int]:
            prefixed_text = f"{self.voice}: {text}" if self.voice else text
            text_tokens = tokenizer.encode(prefixed_text, add_special_tokens=False).ids
            return [*TEXT_PREFIX_TOKENS, *text_tokens, *TEXT_SUFFIX_TOKENS]

        starts = range(
            FIRST_CODE_TOKEN, FIRST_CODE_TOKEN + CODES_PER_FRAME * CODEBOOK_SIZE, CODEBOOK_SIZE
        )
        slots = [range(start, start + CODEBOOK_SIZE) for start in starts]
        return Layout(tokenize_text, slots, SPEECH_SUFFIX_TOKENS)

    def load_codec(self) -> Codec:
        from snac import SNAC

        directory = fetch_model(self.codec, [CONFIG_FILE, "pytorch_model.bin"])
        try:
            snac = SNAC(**read_sanitized_json(directory / CONFIG_FILE))
            snac.load_state_dict(read_checkpoint(directory / "pytorch_model.bin"))
            if (snac.vq_strides, snac.codebook_size) != ([4, 2, 1], CODEBOOK_SIZE):
                raise ValueError
        except (RuntimeError, TypeError, ValueError):
            raise InputError(
                f"{self.codec} is not SNAC for 24 kHz. Remove the `codec` option.", "invalid_codec"
            ) from None
        return Snac(snac, snac.sampling_rate, snac.sampling_rate / (4 * snac.hop_length))
