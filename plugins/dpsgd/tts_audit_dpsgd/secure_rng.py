"""Randomness from the operating system. It is requested for each step, and never stored."""

import random
import secrets

import numpy as np
import torch

MERSENNE_TWISTER_STATE = slice(24, 24 + 624 * 8)
"""The bytes of a CPU generator's state that hold the Mersenne Twister's 624 words."""


def sample_poisson(unit_count: int, sample_rate: float) -> list[int]:
    """Return each index under `unit_count` independently with probability `sample_rate`.

    The result can be empty.
    """
    rng = secrets.SystemRandom()
    return [index for index in range(unit_count) if rng.random() < sample_rate]


def create_noise_generator(device: torch.device) -> torch.Generator:
    """Return a generator on `device` that is seeded by the operating system."""
    generator = torch.Generator(device).manual_seed(secrets.randbits(64))
    if device.type == "cpu":
        # A CPU generator uses 32 bits of its seed, which allows an exhaustive search.
        state = generator.get_state()
        words = state[MERSENNE_TWISTER_STATE]
        words.copy_(torch.frombuffer(bytearray(secrets.token_bytes(len(words))), dtype=torch.uint8))
        generator.set_state(state)
    return generator


def reseed_global_generators() -> None:
    """Seed the global generators from the operating system.

    With a known seed, one record would shift the dropout and masks of all later records.
    """
    random.seed()
    np.random.seed()
    torch.seed()
