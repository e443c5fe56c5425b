"""The options of the `dpsgd` defense."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from tts_audit import Component


class DpOptions(Component):
    name = "dpsgd"

    epsilon: float = Field(4, ge=0.05, le=1000)
    """The privacy budget of the whole fine-tune. Lower is more private."""
    delta: float | None = Field(None, ge=1e-12, le=0.01)
    """The delta of the guarantee. By default `min(1e-5, 0.1 / number of units)`."""
    clip_norm: PositiveFloat = 1.0
    """The maximum L2 norm of one unit's gradient."""
    unit: Literal["record", "speaker"] = "record"
    """The privacy unit. A guarantee for a record does not protect a speaker."""
    batch_size: PositiveInt = 64
    """The maximum expected number of units in a step. It replaces the recipe's batching."""
    learning_rate: PositiveFloat | None = None
    """The peak learning rate. By default the recipe's, up to 2e-4."""
    epochs: PositiveInt | None = None
    """The expected number of passes over the units. By default the recipe sets the length."""
