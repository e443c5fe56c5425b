"""The paper's black-box probe: the similarity of generations to the original recording."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from tts_audit import Arrays, Floats, Match, Pooling, SpeechProbe, View


class Similarity(SpeechProbe):
    """The similarity of the model's generations to each clip. It needs only waveforms."""

    name = "similarity"

    def matcher(
        self, view: View, pooling: Pooling, every_clip: Iterable[Arrays]
    ) -> Callable[[Sequence[Arrays]], Match]:
        if view.aligner:
            return _concatenate_alignments
        get_population_statistics = cache(lambda: _compute_population_statistics(every_clip))

        def compute_embeddings(clips: Sequence[Arrays], name: str) -> Floats:
            """Return `[generations, layers, dim]`: the moments `name`, pooled over `clips`."""
            moments = np.stack([clip[name] for clip in clips])
            if view.extractor.gives == "utterance":
                return _normalize(_normalize(moments[:, :, 0]).mean(0))
            if pooling == "average":
                embeddings = _compute_mean_and_std(moments).mean(0)
            else:
                frame_counts = np.stack([clip[f"{name}_frames"] for clip in clips])
                fractions = (frame_counts / frame_counts.sum(0)).astype(np.float32)
                embeddings = _compute_mean_and_std(np.einsum("ct,ctmld->tmld", fractions, moments))
            center, scale = get_population_statistics()
            return _normalize((embeddings - center) / scale)

        def compute_match(clips: Sequence[Arrays]) -> Match:
            """Return the cosine between the pooled originals and generations of `clips`."""
            original = compute_embeddings(clips, "original")
            generated = compute_embeddings(clips, "takes")
            similarity = (original * generated).sum(-1, keepdims=True)
            return Match(similarity, np.zeros_like(similarity))

        return compute_match


def _concatenate_alignments(clips: Sequence[Arrays]) -> Match:
    """Return the alignments of `clips` as one match, concatenated in time."""
    similarity = [clip["similarity"] for clip in clips]
    starts = np.cumsum([0, *(part.shape[-1] for part in similarity)], dtype=np.float32)
    position = [clip["position"] + start for clip, start in zip(clips, starts, strict=False)]
    return Match(np.concatenate(similarity, -1, dtype=np.float32), np.concatenate(position, -1))


def _compute_population_statistics(clips: Iterable[Arrays]) -> tuple[Floats, Floats]:
    """Return the mean and scale of the embeddings of the originals in `clips`, using no labels.

    Pooled frames are similar for all speech, so a speaker is identified by the deviation from the
    mean.
    """
    count, total, sum_of_squares = 0, np.zeros(()), np.zeros(())
    for clip in clips:
        if "original" in clip:
            embedding = _compute_mean_and_std(clip["original"])[0].astype(np.float64)
            count += 1
            total = total + embedding
            sum_of_squares = sum_of_squares + embedding**2
    std = np.sqrt(np.maximum(sum_of_squares / count - (total / count) ** 2, 0))
    scale = std + 1e-3 * std.mean(-1, keepdims=True) + 1e-12
    return (total / count).astype(np.float32), scale.astype(np.float32)


def _compute_mean_and_std(moments: Floats) -> Floats:
    """Return the mean and standard deviation, concatenated, from the first two raw `moments`."""
    mean, mean_square = moments[..., 0, :, :], moments[..., 1, :, :]
    return np.concatenate([mean, np.sqrt(np.maximum(mean_square - mean**2, 0))], -1)


def _normalize(vectors: Floats) -> Floats:
    """Return `vectors` scaled to unit L2 norm along the last axis."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
