"""Reduces the alignments of a row's generations to a few distances for each layer."""

from collections.abc import Sequence

import numpy as np

from tts_audit import Evidence, Floats, Match

FEATURE_COUNT = 7
FRAME_DISTANCE, CLIP_DISTANCE, SPAN_DISTANCE = 0, 1, 6
"""Indices into the result of `_compute_distance_features`."""
MIN_DISTANCE = 1e-3
"""Keeps the logarithm of a perfect match finite."""
RHYTHM_FRAMES = 10
SPAN_FRAMES = 50
"""One second. In shorter spans, generations match a recording by chance."""


def summarize(views: Sequence[Evidence[Match]]) -> np.ndarray:
    """Return a structured array of distance features, with an element per layer of `views`."""
    summaries = []
    for view in views:
        _, layer_count, frame_count = view.audited.similarity.shape
        references = _stack_distance_features(view.references, layer_count)
        unrelated = _stack_distance_features(view.unrelated, layer_count)
        baselines = [_compute_distance_features(match) for match in view.shadows] or references
        summary = np.zeros(layer_count, _make_layer_dtype(len(references), len(unrelated)))
        summary["audited"] = _compute_distance_features(view.audited)
        summary["expected"] = np.mean(baselines, 0) if len(baselines) else 0
        summary["references"] = references.swapaxes(0, 1)
        summary["unrelated"] = unrelated.swapaxes(0, 1)
        summary["seed_variance"] = _compute_seed_variance(view.audited)
        summary["frame_count"] = frame_count
        summary["coefficient"] = 1 / layer_count
        # Whisper's positional embeddings bias the DTW path, so timing comes from `contours`.
        summary["has_timing"] = view is views[-1]
        summaries.append(summary)
    return np.concatenate(summaries)


def _make_layer_dtype(reference_model_count: int, unrelated_model_count: int) -> np.dtype:
    """Return the dtype for one layer: each model's distance features, and how to pool them."""
    return np.dtype(
        [
            ("audited", "f4", (FEATURE_COUNT,)),
            ("expected", "f4", (FEATURE_COUNT,)),
            ("references", "f4", (reference_model_count, FEATURE_COUNT)),
            ("unrelated", "f4", (unrelated_model_count, FEATURE_COUNT)),
            ("seed_variance", "f4"),
            ("frame_count", "f4"),
            ("coefficient", "f4"),
            ("has_timing", "?"),
        ]
    )


def _stack_distance_features(matches: Sequence[Match], layer_count: int) -> Floats:
    """Return `[models, layers, features]` for `matches`, which may be empty."""
    features = np.array([_compute_distance_features(match) for match in matches])
    return features.reshape(-1, layer_count, FEATURE_COUNT)


def _compute_distance_features(match: Match) -> Floats:
    """Return `[layers, features]`: log-scale distances of `match` from the original.

    For a memorized clip all are low: the distance in a typical frame and over the clip, the
    variation between seeds, the pace error per frame and per syllable, the deviation between the
    layers' paths, and the distance in the best span of any generation.
    """
    distance = _compute_distances(match)
    log_distance = np.log(distance)
    frame_distance = log_distance.mean((0, 2))
    clip_distance = np.log(distance.mean((0, 2)))
    span_distance = frame_distance + _compute_best_span_deviation(log_distance)
    # With pairwise differences, the expected value does not depend on the generation count.
    seed_differences = np.abs(match.similarity - np.roll(match.similarity, 1, 0))
    seed_variation = np.log(seed_differences.mean((0, 2)) / 2 + MIN_DISTANCE / 10)
    path_deviation = np.abs(match.position - np.median(match.position, 1, keepdims=True))
    timing = [
        match.compute_pace_error(),
        match.compute_pace_error(RHYTHM_FRAMES),
        np.log1p(path_deviation).mean((0, 2)),
    ]
    return np.stack([frame_distance, clip_distance, seed_variation, *timing, span_distance], -1)


def _compute_distances(match: Match) -> Floats:
    return np.maximum(1 - match.similarity, 0) + MIN_DISTANCE


def _compute_best_span_deviation(log_distance: Floats) -> Floats:
    """Return by layer how far the best span of `log_distance` is from the generations' mean.

    A model that samples reproduces a recording only in some generations, and often only in part.
    Silence matches in every generation, so it does not deviate.
    """
    deviations = log_distance - log_distance.mean(0)
    span_frames = min(SPAN_FRAMES, deviations.shape[-1])
    sums = np.pad(deviations, [(0, 0), (0, 0), (1, 0)]).cumsum(-1)
    span_means = (sums[..., span_frames:] - sums[..., :-span_frames]) / span_frames
    over_layers = span_means.mean(1)
    generation, start = np.unravel_index(over_layers.argmin(), over_layers.shape)
    return span_means[generation, :, start]


def _compute_seed_variance(match: Match) -> Floats | float:
    """Return by layer the variance of the frame distance between the generations of `match`."""
    frame_distances = np.log(_compute_distances(match)).mean(2)
    return frame_distances.var(0, ddof=1) if len(frame_distances) > 1 else 0.0
