"""Viterbi alignment of a known text under connectionist temporal classification (CTC)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tts_audit import Floats, Unusable


def align_tokens(log_probs: Floats, tokens: Sequence[int], blank: int) -> NDArray[np.intp]:
    """Return the frame range `[first, last + 1]` of each of `tokens` on the most likely path.

    `log_probs` is `[frames, classes]`, and `blank` is the index of the blank class.
    """
    repeat_count = sum(first == second for first, second in pairwise(tokens))
    if len(log_probs) < len(tokens) + repeat_count:
        raise Unusable("transcript too long for its audio")
    # Blank states surround the tokens. A blank between two different tokens may be skipped.
    states = np.full(2 * len(tokens) + 1, blank)
    states[1::2] = tokens
    skip_penalty = np.where(states[2:] != states[:-2], 0, -np.inf)
    transition_scores = np.full((3, len(states)), -np.inf)
    backpointers = np.zeros((len(log_probs), len(states)), np.int8)
    score = np.where(np.arange(len(states)) < 2, log_probs[0, states], -np.inf)
    for frame in range(1, len(log_probs)):
        transition_scores[0] = score
        transition_scores[1, 1:] = score[:-1]
        transition_scores[2, 2:] = score[:-2] + skip_penalty
        backpointers[frame] = transition_scores.argmax(0)
        score = transition_scores.max(0) + log_probs[frame, states]
    path = np.empty(len(log_probs), np.intp)
    state = len(states) - 2 + int(score[-2:].argmax())
    for frame in reversed(range(len(log_probs))):
        path[frame] = state
        state -= int(backpointers[frame, state])
    token_states = np.arange(1, len(states), 2)
    return np.stack(
        [np.searchsorted(path, token_states), np.searchsorted(path, token_states, "right")], axis=1
    )
