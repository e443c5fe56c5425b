"""Process-wide performance settings, which apply only while an audit computes."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

MIN_PARAMETERS_FOR_THREADS = 10**6

KERNEL_CACHE_SIZES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "128", "LRU_CACHE_CAPACITY": "128"}
"""On a CPU, torch caches a compiled kernel for each of the last 1,024 shapes, in two caches.

Every clip length is another shape, so by default they hold 400 MB of kernels that are never reused.
"""


@cache
def reuse_freed_memory() -> None:
    """Allocate and free 31 MB, so that glibc reuses smaller blocks without new page faults."""
    bytes(31 * 2**20)


@cache
def count_usable_cores() -> int:
    """Return the number of CPU cores. Unlike torch's count, it respects a container's quota."""
    import loky

    return loky.cpu_count()


@contextmanager
def limit_threads(max_threads: int) -> Iterator[None]:
    """Limit torch to `max_threads` threads for the duration of the context."""
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(min(previous_count, max_threads))
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def limit_threads_for(network: "torch.nn.Module") -> AbstractContextManager[None]:
    """Return a context that limits torch to one thread if `network` is small.

    The threads of a small network mostly wait for each other, especially on a loaded machine.
    """
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    is_small = parameter_count < MIN_PARAMETERS_FOR_THREADS
    return limit_threads(1 if is_small else count_usable_cores())


@contextmanager
def compute_context() -> Iterator[None]:
    """Set the kernel cache sizes, thread limit and attention backend, and restore them on exit."""
    overrides = {name: size for name, size in KERNEL_CACHE_SIZES.items() if name not in os.environ}
    os.environ.update(overrides)
    reuse_freed_memory()
    from torch.backends import cuda

    # cuDNN's attention spends most of a second on each new length, and clips have many lengths.
    was_enabled = cuda.cudnn_sdp_enabled()
    cuda.enable_cudnn_sdp(False)
    try:
        with limit_threads(count_usable_cores()):
            yield
    finally:
        cuda.enable_cudnn_sdp(was_enabled)
        for name in overrides:
            os.environ.pop(name, None)
