"""Calibrates the noise to a privacy budget, and accounts for the epsilon that is spent."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opacus.accountants import RDPAccountant
from opacus.accountants.utils import get_noise_multiplier

RDP_ORDERS = [*RDPAccountant.DEFAULT_ALPHAS, 96, 128, 192, 256, 512, 1024]
"""Opacus's own Rényi orders are too few to reach a small epsilon."""


class PrivacyBudget:
    """An accountant whose noise multiplier makes `step_count` steps spend just under `epsilon`."""

    def __init__(self, epsilon: float, delta: float, sample_rate: float, step_count: int) -> None:
        self.delta = delta
        self.sample_rate = sample_rate
        self.accountant = RDPAccountant()
        with _suppress_rdp_order_warning():
            self.noise_multiplier: float = get_noise_multiplier(
                target_epsilon=epsilon,
                target_delta=delta,
                sample_rate=sample_rate,
                steps=max(step_count, 1),
                accountant="rdp",
                epsilon_tolerance=epsilon / 200,
                alphas=RDP_ORDERS,
            )

    def record_step(self) -> None:
        """Add one step to the accountant."""
        self.accountant.step(noise_multiplier=self.noise_multiplier, sample_rate=self.sample_rate)

    def get_facts(self) -> dict[str, Any]:
        """Return the epsilon spent so far and its parameters, for results.json."""
        with _suppress_rdp_order_warning():
            epsilon = self.accountant.get_epsilon(self.delta, alphas=RDP_ORDERS)
        return {
            "epsilon": float(epsilon),
            "delta": self.delta,
            "noise_multiplier": self.noise_multiplier,
            "sample_rate": self.sample_rate,
        }


@contextmanager
def _suppress_rdp_order_warning() -> Iterator[None]:
    """Ignore Opacus's warning that the best order is the first or last. The bound still holds."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order")
        yield
