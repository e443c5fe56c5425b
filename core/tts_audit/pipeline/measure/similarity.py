"""Compares generations with their originals. Features are too large to cache, so they stream."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from tts_audit.api.attack import Aligner, Encoder, Extractor, View
from tts_audit.api.audio import Audio
from tts_audit.api.backend import Failure, Generation
from tts_audit.api.errors import AuditError
from tts_audit.pipeline.measure.generation_cache import load_generation
from tts_audit.pipeline.measure.models import Model, SeededQuery
from tts_audit.pipeline.measure.positions import compact_positions
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.work_items import Clips, WorkItem
from tts_audit.runtime import model_cache
from tts_audit.runtime.memory import retry_on_oom
from tts_audit.runtime.process import compute_context
from tts_audit.runtime.progress import progress_bar
from tts_audit.runtime.store import Entry, Store
from tts_audit.runtime.thread_pool import map_in_threads
from tts_audit.toolkit.batching import iter_batches
from tts_audit.toolkit.models import device

if TYPE_CHECKING:
    from torch import Tensor

ORIGINALS_PER_TASK = 32
MAX_GENERATIONS_PER_CALL = 20
"""In one call to the extractor or the aligner. It bounds the memory of the features."""
GPU_BATCH_SECONDS = 320
"""The audio that saturates a GPU. A CPU gets one model's generations of one original at a time."""

ItemsByKey = Mapping[str, WorkItem[Model]]
"""Similarity items of one model for one original, by measurement key. Only aligners differ."""


def compute_similarities(session: Session, items: Sequence[WorkItem[Model]]) -> None:
    """Compute and cache the similarities that `items` request, one extractor at a time.

    Aligners share the features of the generations, and models share those of the original.
    """
    groups: dict[tuple, dict[Clips, dict[str, dict]]] = defaultdict(lambda: defaultdict(dict))
    for item in items:
        if isinstance(view := item.source, View):
            by_model = groups[view.extractor, view.query][item.clips]
            by_model.setdefault(item.model.cache_key, {})[session.get_measurement_key(item)] = item

    for extractor, query in sorted(groups, key=lambda pair: session.get_fingerprint(pair[0])):
        originals = groups[extractor, query]
        by_duration = sorted(originals, key=lambda clips: sum(c.stats.seconds for c in clips))
        tasks = [
            SimilarityTask(
                session.store,
                session.seed_query(query),
                extractor,
                session.get_fingerprint(extractor),
                {clips: list(originals[clips].values()) for clips in batch},
            )
            for batch in iter_batches(by_duration, lambda batch: len(batch) <= ORIGINALS_PER_TASK)
        ]
        total = sum(task.count_generations() for task in tasks)
        with progress_bar(f"Computing similarities ({extractor.name})", total) as advance:
            for done_count in session.runner(tasks):
                advance(done_count)


@dataclass
class _EncoderInput:
    """An original, or some of one model's generations of it."""

    audio: list[Audio]
    items: ItemsByKey | None = None
    """None for an original."""
    generations: list[Generation] | None = None
    """On a model's last input: all of its generations, failures included."""


@dataclass(frozen=True)
class SimilarityTask:
    """Compares the generations of some originals. It returns the number of generations."""

    store: Store
    query: SeededQuery
    extractor: Extractor
    extractor_key: str
    originals: dict[Clips, list[ItemsByKey]]

    def count_generations(self) -> int:
        return sum(map(_count_repeats, chain(*self.originals.values())))

    @compute_context()
    def __call__(self) -> int:
        import torch

        encoder = model_cache.get_or_load_model(self.extractor, self.extractor_key)
        items = (item for group in chain(*self.originals.values()) for item in group.values())
        aligners = filter(None, map(_get_aligner, items))
        is_thread_safe = self.extractor.thread_safe and all(a.thread_safe for a in aligners)
        map_batches = map_in_threads if is_thread_safe else map
        inputs = (list(self._iter_inputs(*entry)) for entry in self.originals.items())
        # Otherwise a GPU would round the inputs of float32 convolutions to 10 bits.
        with torch.backends.cudnn.flags(torch.backends.cudnn.enabled, allow_tf32=False):
            list(map_batches(partial(self._compare, encoder), _batch_by_duration(inputs)))
        return self.count_generations()

    def _iter_inputs(self, clips: Clips, groups: Sequence[ItemsByKey]) -> Iterator[_EncoderInput]:
        """Yield the original of `clips` if any model has audio for it, then the generations."""
        is_original_sent = False
        for items in groups:
            model = next(iter(items.values())).model
            generations = [self._load(model, clips, n) for n in range(_count_repeats(items))]
            audio = [generation for generation in generations if isinstance(generation, Audio)]
            if audio and not is_original_sent:
                is_original_sent = True
                expected = [self.query.build_question(clip).expected for clip in clips]
                yield _EncoderInput([Audio.join(expected)])
            while len(audio) > MAX_GENERATIONS_PER_CALL:
                yield _EncoderInput(audio[:MAX_GENERATIONS_PER_CALL], items)
                audio = audio[MAX_GENERATIONS_PER_CALL:]
            yield _EncoderInput(audio, items, generations)

    def _load(self, model: Model, clips: Clips, repeat: int) -> Generation:
        """Return the concatenated generations of `clips`, or the first failure among them."""
        audio = []
        for clip in clips:
            key = model.get_generation_key(self.query, clip, repeat)
            if isinstance(generation := load_generation(self.store, key), Failure):
                return generation
            audio.append(generation)
        return Audio.join(audio)

    def _compare(self, encoder: Encoder, inputs: list[_EncoderInput]) -> None:
        import torch

        chunks: dict[str, list[Entry]] = defaultdict(list)
        with torch.inference_mode():
            for encoder_input, features in _encode(encoder, inputs):
                if encoder_input.items is None:
                    original = features[0].float()
                    continue
                for key, item in encoder_input.items.items():
                    aligner = _get_aligner(item)
                    if features:
                        match = partial(_match_features, original, aligner)
                        chunks[key] += retry_on_oom(match, features, "alignment")
                    if encoder_input.generations is not None:
                        entry = self._merge_chunks(chunks.pop(key, []))
                        if entry and not aligner:
                            entry |= _compute_moments([original], "original")
                        self._save(key, entry, encoder_input.generations)

    def _merge_chunks(self, chunks: list[Entry]) -> Entry:
        names = chunks[0] if chunks else ()
        arrays = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in names}
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise AuditError(
                f"The extractor {self.extractor.name!r} gave values that are not finite. "
                "Check its model, or run it at full precision.",
                code="non_finite_features",
            )
        return arrays

    def _save(self, key: str, arrays: Entry, generations: list[Generation]) -> None:
        failures = [g if isinstance(g, Failure) else None for g in generations]
        status = {
            "failures": [failure and failure.reason for failure in failures],
            "final": not any(failure.transient for failure in failures if failure),
        }
        self.store.put("measurements", key, status | arrays)


def _get_aligner(item: WorkItem[Model]) -> Aligner | None:
    assert isinstance(item.source, View)
    return item.source.aligner


def _count_repeats(items: ItemsByKey) -> int:
    return max(len(item.repeats) for item in items.values())


def _encode(
    encoder: Encoder, inputs: list[_EncoderInput]
) -> Iterator[tuple[_EncoderInput, list["Tensor"]]]:
    """Yield each of `inputs` with the features of its audio."""
    for batch in _batch_by_duration([encoder_input] for encoder_input in inputs):
        audio = [waveform for encoder_input in batch for waveform in encoder_input.audio]
        features = iter(retry_on_oom(encoder, audio, "feature extraction"))
        for encoder_input in batch:
            yield encoder_input, [next(features) for _ in encoder_input.audio]


def _batch_by_duration(groups: Iterable[list[_EncoderInput]]) -> Iterator[list[_EncoderInput]]:
    """Yield each of `groups` on a CPU. On a GPU, concatenate up to `GPU_BATCH_SECONDS` of them."""

    def fits_gpu(batch: list[list[_EncoderInput]]) -> bool:
        seconds = sum(audio.seconds for each in chain(*batch) for audio in each.audio)
        return seconds <= GPU_BATCH_SECONDS

    if device().type != "cuda":
        return iter(groups)
    return ([*chain(*batch)] for batch in iter_batches(groups, fits_gpu))


def _match_features(
    original: "Tensor", aligner: Aligner | None, generations: Sequence["Tensor"]
) -> list[Entry]:
    if aligner is None:
        return [_compute_moments(generations, "takes")]
    alignment = aligner.align(original, generations)
    similarity = alignment.similarity.half().cpu().numpy()
    position = compact_positions(alignment.position.float().cpu().numpy())
    return [{"similarity": similarity, "position": position}]


def _compute_moments(features: Sequence["Tensor"], name: str) -> Entry:
    """Return each clip's mean and mean square over time, from which any pooling can be derived."""
    import torch

    clips = [clip.float() for clip in features]
    moments = torch.stack([torch.stack([clip.mean(1), clip.square().mean(1)]) for clip in clips])
    frame_counts = np.array([clip.shape[1] for clip in clips])
    return {name: moments.cpu().numpy(), f"{name}_frames": frame_counts}
