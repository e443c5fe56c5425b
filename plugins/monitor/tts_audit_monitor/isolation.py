"""Keeps an evaluation from changing the training run."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from tts_audit.runtime import preserve_random_state


@contextmanager
def isolate_evaluation(model: torch.nn.Module) -> Iterator[None]:
    """Put `model` in eval mode without gradients. Restore its modes and the global RNGs on exit."""
    modes = [(module, module.training) for module in model.modules()]
    with preserve_random_state(), torch.no_grad():
        try:
            model.eval()
            yield
        finally:
            _restore_modes(modes)


def _restore_modes(modes: list[tuple[torch.nn.Module, bool]]) -> None:
    """Call `train`, which a module may override. It recurses, so `modes` lists parents first."""
    for module, is_training in modes:
        if module.training != is_training:
            module.train(is_training)
