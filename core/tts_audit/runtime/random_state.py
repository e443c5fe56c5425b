"""Restores the caller's global random generators after an audit has seeded them."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from tts_audit.toolkit.models import device


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the global generators of `random`, NumPy, torch and CUDA on exit.

    This does not import torch, which takes seconds.
    """
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            uses_cuda = torch.cuda.is_initialized() or device().type == "cuda"
            device_count = torch.cuda.device_count() if uses_cuda else 0
            stack.enter_context(torch.random.fork_rng(range(device_count), device_type="cuda"))
        else:
            stack.callback(_reseed_torch_from_entropy)
        yield


def _reseed_torch_from_entropy() -> None:
    """Give torch a nondeterministic seed, as after a first import, if the audit imported it."""
    if torch := sys.modules.get("torch"):
        torch.seed()
