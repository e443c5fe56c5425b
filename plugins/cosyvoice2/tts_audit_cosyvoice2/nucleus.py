"""The token sampler of the CosyVoice clone, with a faster nucleus sampling step.

Upstream sorts the whole vocabulary and iterates over it with one tensor operation per token. With
the language model on a GPU, that would take several times as long as the forward pass.
"""

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from tts_audit_cosyvoice2.kernels import check_against_upstream


def patch_nucleus_sampler(sampler: "partial[Any]") -> Callable[..., Any]:
    """Return a copy of `sampler` that calls `_sample_nucleus`. Raise if its tokens differ."""
    function: Any = sampler.func
    patched_globals = function.__globals__ | {"nucleus_sampling": _sample_nucleus}
    patched_function = FunctionType(
        function.__code__, patched_globals, argdefs=function.__defaults__
    )
    patched_sampler = partial(patched_function, **sampler.keywords)
    actual, expected = _sample_test_tokens(patched_sampler), _sample_test_tokens(sampler)
    check_against_upstream("sampler", actual, expected)
    return patched_sampler


def _sample_nucleus(logits: Tensor, top_p: float, top_k: int) -> Tensor:
    probabilities, tokens = logits.softmax(0).topk(min(top_k, len(logits)))
    nucleus_size = int(probabilities.numpy().cumsum().searchsorted(top_p)) + 1
    return tokens[probabilities[:nucleus_size].multinomial(1, replacement=True)]


def _sample_test_tokens(sampler: Callable[..., Any]) -> Tensor:
    """Return the tokens that `sampler` picks for fixed logits, from flat to peaked.

    The history contains the most likely token, which triggers resampling in some rows.
    """
    torch.default_generator.manual_seed(0)
    logits = torch.randn(40, 100) * torch.linspace(0.5, 4, 40)[:, None]
    return torch.tensor([float(sampler(row, [int(row.argmax())], 25)) for row in logits])
