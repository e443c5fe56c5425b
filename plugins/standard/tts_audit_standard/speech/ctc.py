"""Word timings by forced alignment."""

import unicodedata
from collections import OrderedDict
from functools import cache
from typing import Any

import numpy as np

from tts_audit import (
    Audio,
    Floats,
    ModelName,
    Segmenter,
    Unusable,
    Word,
    compute_digest,
    content_hash,
)
from tts_audit_standard.model_loading import hash_model_files, load_pretrained
from tts_audit_standard.speech.viterbi import align_tokens

MIN_CLIP_SECONDS = 0.1
MAX_CLIP_SECONDS = 120
WILDCARD_TOKEN = -1
WILDCARD_COST = 0.5
MAX_CACHE_ENTRIES = 2**16

# All models, queries and defenses align the same clips.
_alignment_cache: OrderedDict[str, list[Word]] = OrderedDict()


class CTC(Segmenter):
    """Aligns a transcript's letters with the frames of a wav2vec 2.0 speech recognizer."""

    name = "ctc"
    languages = frozenset({"en"})
    model: ModelName = "facebook/wav2vec2-base-960h"
    """A CTC model whose tokens are letters: a hub model name or a directory."""

    def fingerprint(self) -> str:
        return compute_digest(
            self.kind, self.name, self.revision, hash_model_files(self.model, with_tokenizer=True)
        )

    def words(self, audio: Audio, text: str) -> list[Word]:
        key = compute_digest(self.model, content_hash(audio.samples.tobytes()), audio.rate, text)
        if key not in _alignment_cache:
            _alignment_cache[key] = _align_words(self.model, audio, text.split())
            if len(_alignment_cache) > MAX_CACHE_ENTRIES:
                _alignment_cache.popitem(last=False)
        return list(_alignment_cache[key])


@cache
def _load_model(model: str) -> tuple[Any, Any]:
    """Return the network and the processor of `model`."""
    from transformers import AutoModelForCTC, Wav2Vec2Processor

    return load_pretrained(AutoModelForCTC, Wav2Vec2Processor, model, with_tokenizer=True)


def _align_words(model: str, audio: Audio, texts: list[str]) -> list[Word]:
    """Return the timing in `audio` of each word in `texts`, as aligned by `model`."""
    if not MIN_CLIP_SECONDS <= audio.seconds <= MAX_CLIP_SECONDS:
        raise Unusable(
            f"only clips of {MIN_CLIP_SECONDS} to {MAX_CLIP_SECONDS} s "
            "can be aligned with their words"
        )
    network, processor = _load_model(model)
    tokenizer = processor.tokenizer
    token_by_letter = {token.lower(): index for token, index in tokenizer.get_vocab().items()}
    tokens: list[int] = []
    spans = []
    for text in texts:
        if (word_tokens := _tokenize_word(text, token_by_letter)) and tokens:
            tokens.append(tokenizer.word_delimiter_token_id)
        spans.append(slice(len(tokens), len(tokens) + len(word_tokens)))
        tokens += word_tokens
    if not tokens:
        raise Unusable("transcript has no words")
    log_probs = _compute_log_probs(network, processor, audio)
    frames = align_tokens(log_probs, tokens, tokenizer.pad_token_id)
    sampling_rate = processor.feature_extractor.sampling_rate
    frame_seconds = network.config.inputs_to_logits_ratio / sampling_rate
    words = []
    end = 0.0
    for text, span in zip(texts, spans, strict=True):
        times = frames[span] * frame_seconds
        # Standalone punctuation has zero duration.
        start, end = (float(times[0, 0]), float(times[-1, 1])) if len(times) else (end, end)
        words.append(Word(text, start, end))
    return words


def _tokenize_word(word: str, token_by_letter: dict[str, int]) -> list[int]:
    """Return the tokens of `word`.

    A word outside the alphabet, such as "1984", becomes the wildcard, which matches any speech.
    """
    normalized = unicodedata.normalize("NFKD", word.lower().replace("\u2019", "'"))
    spoken_characters = [char for char in normalized if char.isalnum() or char in "'&%$£€+=@"]
    if not (spelling := "".join(spoken_characters).strip("'")):
        return []
    if all(char in token_by_letter for char in spelling):
        return [token_by_letter[char] for char in spelling]
    return [WILDCARD_TOKEN]


def _compute_log_probs(network: Any, processor: Any, audio: Audio) -> Floats:
    """Return the log probabilities `[frames, classes]` of `audio`.

    The last class is the wildcard, at `WILDCARD_COST` below the maximum of each frame.
    """
    import torch

    rate = processor.feature_extractor.sampling_rate
    samples = audio.at(rate).samples
    # The processor's own normalization under-scales very quiet audio.
    normalized = samples / (np.abs(samples).max() or 1)
    inputs = processor.feature_extractor(normalized, sampling_rate=rate, return_tensors="pt")
    with torch.inference_mode(), torch.random.fork_rng(devices=[]):
        logits = network(inputs.input_values.to(network.device)).logits[0]
    log_probs = logits.log_softmax(-1).cpu().numpy()
    return np.column_stack([log_probs, log_probs.max(1) - WILDCARD_COST])
