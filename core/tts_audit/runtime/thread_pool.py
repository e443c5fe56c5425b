"""Runs one model in several worker threads.

A small model uses two cores better with one batch on each than with both on one batch. On a GPU,
one thread's host work overlaps the other's device work.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import count
from typing import TYPE_CHECKING, TypeVar

from threadpoolctl import threadpool_limits

from tts_audit.runtime.memory import is_out_of_memory
from tts_audit.toolkit.models import device

if TYPE_CHECKING:
    import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_WORKERS = {"cpu": 4, "cuda": 2, "mps": 1}
"""By device type. Each worker holds a batch in memory, and all share the GIL."""


def map_in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `work(item)` for each of `items`, in order, computed in worker threads.

    The caller's thread iterates `items`, slightly ahead of the workers. An item that runs out of
    memory is retried serially.
    """
    import torch

    if (core_count := torch.get_num_threads()) == 1 and device().type == "cpu":
        # With one core, a worker thread would only add latency.
        with threadpool_limits(1, "blas"):
            yield from map(work, items)
        return
    worker_count = min(core_count, MAX_WORKERS[device().type])
    pool = ThreadPoolExecutor(
        worker_count,
        initializer=_init_worker_thread,
        initargs=(core_count // worker_count, count()),
    )
    pending: deque[tuple[Item, Future[Result]]] = deque()

    def pop_oldest_result() -> Result:
        item, future = pending.popleft()
        if not is_out_of_memory(future.exception()):
            return future.result()
        # Retry after the other workers finish. Deleting the future frees the tensors that its
        # traceback references.
        del future
        wait(other for _, other in pending)
        return work(item)

    with threadpool_limits(core_count // worker_count, "blas"):
        try:
            for item in items:
                pending.append((item, pool.submit(work, item)))
                if len(pending) > 2 * worker_count:
                    yield pop_oldest_result()
            while pending:
                yield pop_oldest_result()
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(core_count)


def _init_worker_thread(thread_count: int, worker_indices: Iterator[int]) -> None:
    import torch

    # This also sets the default for later threads, so `map_in_threads` restores it.
    torch.set_num_threads(thread_count)
    if device().type == "cuda":
        # On a shared stream, fetching a result would wait for the other worker's whole batch.
        stream = _get_cuda_stream(next(worker_indices))
        # The default stream loaded the model.
        stream.wait_stream(torch.cuda.default_stream())
        torch.cuda.set_stream(stream)


@cache
def _get_cuda_stream(worker_index: int) -> "torch.cuda.Stream":
    """Return the stream of `worker_index`. It is cached, since torch reuses memory per stream."""
    import torch

    return torch.cuda.Stream()
