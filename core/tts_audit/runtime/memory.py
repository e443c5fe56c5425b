"""Detects out-of-memory errors, and retries with smaller batches."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from tts_audit.api.errors import OutOfMemoryError

Item = TypeVar("Item")
Result = TypeVar("Result")


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether `error` reports a failed allocation on the GPU or the CPU."""
    # torch's CPU allocator raises a plain `RuntimeError`, which only its message identifies.
    is_cpu_oom = isinstance(error, MemoryError) or "can't allocate memory" in str(error)
    return is_cpu_oom or _is_gpu_oom(error)


def _is_gpu_oom(error: BaseException | None) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(error, torch.OutOfMemoryError)


def retry_on_oom(
    function: Callable[[Sequence[Item]], Iterable[Result]], items: Sequence[Item], operation: str
) -> list[Result]:
    """Return `function(items)`, halving the batch recursively after an out-of-memory error.

    Raises `OutOfMemoryError`, which names `operation`, if a single item does not fit.
    """
    try:
        return list(function(items)) if items else []
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        if len(items) == 1:
            device_name = "GPU" if _is_gpu_oom(error) else "CPU"
            raise OutOfMemoryError(
                f"Out of memory on the {device_name} in {operation} with batch_size=1. Free some "
                "memory, or use a smaller model or shorter clips."
            ) from error
    # Retry outside the handler, whose traceback references the tensors.
    middle = len(items) // 2
    first_results = retry_on_oom(function, items[:middle], operation)
    return first_results + retry_on_oom(function, items[middle:], operation)
