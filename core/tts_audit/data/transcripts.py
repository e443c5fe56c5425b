"""Transcribes audio, with the transcripts cached in the store."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from tts_audit.api.audio import Audio
from tts_audit.api.hashing import compute_digest
from tts_audit.api.inputs import Transcriber
from tts_audit.runtime import model_cache
from tts_audit.runtime.process import compute_context
from tts_audit.runtime.progress import progress_bar
from tts_audit.runtime.store import Store
from tts_audit.toolkit.batching import iter_batches

BATCH_SIZE = 8


@compute_context()
def get_transcripts(
    transcriber: Transcriber,
    sources: Mapping[str, tuple[Callable[[], Audio], str]],
    store: Store,
) -> dict[str, str]:
    """Return the transcript for each key of `sources`, from `store` or else from `transcriber`.

    A source is a function that loads the audio, and its language. Its key must identify both.
    """
    fingerprint = transcriber.fingerprint()
    texts = {}
    pending_by_language = defaultdict(list)
    for key, (_, language) in sources.items():
        if entry := store.get("transcripts", compute_digest(fingerprint, key)):
            texts[key] = entry["text"]
        else:
            pending_by_language[language].append(key)

    with progress_bar("Transcribing", len(sources) - len(texts)) as advance:
        for language, keys in sorted(pending_by_language.items()):
            for batch in iter_batches(keys, lambda batch: len(batch) <= BATCH_SIZE):
                clips = [sources[key][0]() for key in batch]
                transcribe = model_cache.get_or_load_model(transcriber, fingerprint)
                for key, text in zip(batch, transcribe(clips, language), strict=True):
                    texts[key] = text.strip()
                    store.put("transcripts", compute_digest(fingerprint, key), {"text": texts[key]})
                advance(len(batch))
    return texts
