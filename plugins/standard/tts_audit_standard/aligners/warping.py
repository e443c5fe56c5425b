"""Exact DTW, at little more than the cost of its one matrix product.

The warped features of equation 7 are never materialized. Their dot product with the original is a
sum of entries of the product matrix, and their norm needs computing only where several generated
frames map to one original frame.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import repeat

import loky
import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tts_audit import Alignment, iter_batches
from tts_audit_standard.matmul import compute_dot_products

MIN_NORM = 1e-12
MAX_CELLS_PER_PRODUCT = {"cpu": 0, "cuda": 2**25, "mps": 2**22}
"""Cost matrix cells, by device type. A CPU is fastest if one generation's matrix fits in cache."""


def align_with_dtw(target: Tensor, generations: Sequence[Tensor]) -> Alignment:
    """Return the DTW alignment of each of `generations` with `target`, in each layer."""
    target = target.detach().float()
    target_norms = _compute_norms(target)
    results = [
        _align_batch(target, target_norms, batch)
        for batch in _batch_generations(target, generations)
    ]
    similarities, positions = (np.concatenate(parts) for parts in zip(*results, strict=True))
    return Alignment(torch.from_numpy(similarities), torch.from_numpy(positions))


def _batch_generations(target: Tensor, generations: Sequence[Tensor]) -> Iterator[Sequence[Tensor]]:
    """Split `generations` into batches whose cost matrices with `target` fit in one product."""
    max_frame_count = max(generation.shape[1] for generation in generations)
    cell_count = len(target) * target.shape[1] * max_frame_count
    max_cell_count = MAX_CELLS_PER_PRODUCT[target.device.type]
    return iter_batches(generations, lambda batch: len(batch) * cell_count <= max_cell_count)


def _align_batch(
    target: Tensor, target_norms: NDArray, batch: Sequence[Tensor]
) -> tuple[NDArray, ...]:
    """Return the similarities and positions of `batch`, with one matrix product for all of it."""
    concatenated = (torch.cat(list(batch), 1) if len(batch) > 1 else batch[0]).detach().float()
    generation_lengths = [generation.shape[1] for generation in batch]
    parts = compute_dot_products(target, concatenated).split(generation_lengths, -1)
    products = [part.contiguous().to("cpu", non_blocking=True).numpy() for part in parts]
    offsets = np.cumsum([0, *generation_lengths])
    # This blocking copy also waits for the non-blocking copies of `products`.
    norms = np.split(_compute_norms(concatenated), offsets[1:-1], -1)
    map_function = _get_thread_pool().map if len(batch) > 1 else map
    paths = map_function(
        _compute_dtw_paths, products, repeat(target_norms), map(np.ascontiguousarray, norms)
    )
    stacked_paths = [np.stack(arrays) for arrays in zip(*paths, strict=True)]
    first_indices, frame_counts, product_sums, warped_norms = stacked_paths
    warped_norms[frame_counts > 1] = _compute_run_norms(
        concatenated, first_indices + offsets[:-1, None, None], frame_counts
    )
    similarities = product_sums / (target_norms * warped_norms)
    positions = (first_indices + (frame_counts - 1) / 2).astype(np.float32)
    return similarities, positions


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    """Return the shared pool that computes paths on the host for products from a GPU.

    Starting threads in each call would take as long as computing the paths.
    """
    return ThreadPoolExecutor(loky.cpu_count())


def _compute_norms(vectors: Tensor) -> NDArray[np.float32]:
    """Return the L2 norms of `vectors` along the last axis, at least `MIN_NORM`."""
    return torch.linalg.vector_norm(vectors, dim=-1).clamp(min=MIN_NORM).cpu().numpy()


def _compute_run_norms(
    frames: Tensor, first_indices: NDArray, frame_counts: NDArray
) -> NDArray[np.float32]:
    """Return the norm of the sum of each run of `frames` whose `frame_counts` entry is above 1."""
    is_run = frame_counts > 1
    sizes = frame_counts[is_run]
    offsets = sizes.cumsum() - sizes
    starts = (first_indices + frames.shape[1] * np.arange(len(frames))[:, None])[is_run]
    rows = np.repeat(starts - offsets, sizes) + np.arange(sizes.sum())
    device_rows = torch.from_numpy(rows).to(frames.device)
    device_offsets = torch.from_numpy(offsets).to(frames.device)
    table = frames.flatten(0, 1)
    return _compute_norms(
        torch.nn.functional.embedding_bag(device_rows, table, device_offsets, mode="sum")
    )


@numba.njit(cache=True, nogil=True, fastmath={"nnan", "nsz"})
def _compute_dtw_paths(
    products: NDArray, target_norms: NDArray, norms: NDArray
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Compute each layer's minimum-cost path under the cosine distance, from `products`.

    Return, for each original frame: the index of its first generated frame, the number of its
    generated frames, the sum of their dot products with it, and the norm of the first.
    """
    layer_count, row_count, column_count = products.shape
    first_indices = np.zeros((layer_count, row_count), np.int64)
    frame_counts = np.zeros((layer_count, row_count), np.int64)
    product_sums = np.zeros((layer_count, row_count), np.float32)
    warped_norms = np.zeros((layer_count, row_count), np.float32)
    cumulative_cost = np.full((row_count + 1, column_count + 1), np.inf)
    cumulative_cost[0, 0] = 0
    cost = np.empty(column_count)
    for layer in range(layer_count):
        inverse_norms = 1 / norms[layer].astype(np.float64)
        for i in range(row_count):
            previous_row = cumulative_cost[i]
            current_row = cumulative_cost[i + 1]
            row = products[layer, i]
            scale = 1 / np.float64(target_norms[layer, i])
            # Only the horizontal step is serial, so the other two are computed first, with SIMD.
            for j in range(column_count):
                cost[j] = 1 - row[j] * scale * inverse_norms[j]
                current_row[j + 1] = cost[j] + min(previous_row[j], previous_row[j + 1])
            left = np.inf
            for j in range(column_count):
                left = min(current_row[j + 1], left + cost[j])
                current_row[j + 1] = left
        i, j = row_count - 1, column_count - 1
        while i >= 0 and j >= 0:
            first_indices[layer, i], warped_norms[layer, i] = j, norms[layer, j]
            frame_counts[layer, i] += 1
            product_sums[layer, i] += products[layer, i, j]
            diagonal = cumulative_cost[i, j]
            up = cumulative_cost[i, j + 1]
            left = cumulative_cost[i + 1, j]
            if diagonal <= up and diagonal <= left:
                i, j = i - 1, j - 1
            elif left <= up:
                j -= 1
            else:
                i -= 1
    return first_indices, frame_counts, product_sums, warped_norms
