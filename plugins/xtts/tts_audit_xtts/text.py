"""Upstream's tokenizer, with the same text validation for training and synthesis."""

from pathlib import Path

import torch
from TTS.tts.layers.xtts.tokenizer import VoiceBpeTokenizer

from tts_audit import InputError, Unusable

MAX_TEXT_TOKENS = 200
STOP_TOKEN = 0
UNKNOWN_TOKEN = 1


class Tokenizer(VoiceBpeTokenizer):
    def __init__(self, vocabulary_path: Path) -> None:
        try:
            super().__init__(vocabulary_path)
        except Exception:  # The tokenizers library raises no more specific type.
            raise InputError(
                f"{vocabulary_path} is not a vocabulary. Set `vocab` to XTTS's vocab.json.",
                "invalid_tokenizer",
            ) from None

    def check_input_length(self, txt: str, lang: str) -> None:
        """Do nothing. Upstream's implementation logs the transcript."""

    def tokenize_text(self, text: str, language: str) -> torch.Tensor:
        """Return the token ids of `text`. Raise `Unusable` if the official trainer would skip it.

        Synthesis rejects these texts too. Otherwise only non-members would contain them, and
        their poor generations would be mistaken for a leak.
        """
        language = language.lower().partition("-")[0]
        if not text.strip():
            raise Unusable("no transcript")
        max_characters = self.char_limits.get(language)
        if not max_characters:
            raise InputError(
                f"XTTS-v2 does not support {language!r}. Check `data.language`.",
                "unsupported_language",
            )
        if len(text) > max_characters:
            raise Unusable(f"more than {max_characters} characters")
        try:
            tokens = self.encode(text, language)
        except ImportError:
            raise InputError(
                f"The language {language!r} requires additional packages: "
                f"pip install './plugins/xtts[{language}]'",
                "missing_dependency",
            ) from None
        except (ArithmeticError, LookupError, NotImplementedError, ValueError):
            raise Unusable("a number that can't be spelt out") from None
        if STOP_TOKEN in tokens or UNKNOWN_TOKEN in tokens:
            raise Unusable("text outside the model's vocabulary")
        if len(tokens) > MAX_TEXT_TOKENS:
            raise Unusable(f"more than {MAX_TEXT_TOKENS} text tokens")
        return torch.tensor(tokens)
