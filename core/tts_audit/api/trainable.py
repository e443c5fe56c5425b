"""What a backend supplies to the core's fine-tuning loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeAlias, TypeVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tts_audit.api.attack import Tensor
from tts_audit.api.audio import Audio
from tts_audit.api.backend import Backend, Limits
from tts_audit.api.component import Options
from tts_audit.api.records import Record

Module: TypeAlias = Any
"""A `torch.nn.Module`. It is typed as `Any`, since the API does not import torch."""

Example = TypeVar("Example")


def is_none(value: object) -> bool:
    """Return whether `value` is None. It excludes an unset option from cache keys."""
    return value is None


class Lora(Options):
    """Trains low-rank adapter matrices, and keeps the model's weights frozen."""

    rank: PositiveInt = 16
    """The rank of each layer's update."""
    alpha: PositiveFloat | None = None
    """The update is scaled by `alpha / rank`. By default it equals `rank`."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The dropout on each adapted layer's input."""
    layers: tuple[str, ...] = ()
    """The name suffixes of the layers to adapt, such as `q_proj`. By default, the backend's."""


class Recipe(Options):
    """The hyperparameters of a fine-tune, which uses AdamW."""

    epochs: NonNegativeInt = 10
    """Passes over the training records."""
    steps: NonNegativeInt | None = None
    """Optimizer steps. If given, they set the length instead of `epochs`."""
    learning_rate: PositiveFloat = 1e-5
    """The peak learning rate."""
    batch_size: PositiveInt = 8
    """The maximum number of records in a batch."""
    batch_seconds: PositiveFloat | None = None
    """The maximum audio duration of a batch. If given, records are batched by length."""
    accumulation: PositiveInt = 1
    """The number of batches in one optimizer step."""
    warmup_steps: NonNegativeInt = 0
    """Steps over which the learning rate rises from zero."""
    decay: Literal["none", "linear"] = "none"
    """The learning rate schedule after the warm-up."""
    betas: tuple[float, float] = Field((0.9, 0.999))
    """AdamW's averaging coefficients."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's weight decay."""
    clip_norm: PositiveFloat | None = None
    """The maximum gradient norm of each parameter group."""
    lora: Lora | None = Field(None, exclude_if=is_none)
    """Train a LoRA adapter, not the whole model. `learning_rate` then defaults to 2e-4 or more."""


class Trainee(ABC, Generic[Example]):
    """A model loaded for training.

    The loop seeds Python, NumPy and torch before every step, and calls `train()` or `eval()`
    on `module`. It saves and restores the trained parameters and the module's buffers.
    """

    module: Module
    lora_layers: ClassVar[tuple[str, ...]] = ()
    """The name suffixes of the layers that LoRA adapts. If empty, every linear layer."""
    mixed_precision: ClassVar[bool] = False
    """Whether its loss may be computed in bfloat16 on a GPU, as upstream's trainer allows."""
    loss_pass_count: ClassVar[int] = 8
    """How many calls of `loss_parts` to average by default, if it samples noise."""

    @abstractmethod
    def example(self, record: Record, audio: Audio) -> Example:
        """Return the training example for `record` and its `audio`. It is called once per record.

        Raise `Unusable` if upstream's trainer would skip the record.
        """

    @abstractmethod
    def loss(self, batch: Sequence[Example]) -> Tensor:
        """Return the scalar training loss of `batch`."""

    def example_loss(self, example: Example) -> Tensor:
        """Return the loss of one `example`, for per-example gradients and for validation."""
        return self.loss([example])

    def loss_parts(self, example: Example) -> Mapping[str, Tensor]:
        """Return the loss of `example` by part, for the `loss` probe.

        A part may have one value per frame or token, if every pass gives the same number of them.
        """
        return {"loss": self.example_loss(example)}

    def freeze(self) -> None:
        """Switch to evaluation only. No training follows, so the module may be optimized."""
        self.module.eval()

    def parameter_groups(self) -> Iterable[dict[str, Any]]:
        """Return the parameters to train, as the parameter groups of a torch optimizer."""
        trainable = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        return [{"params": trainable}]

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write a checkpoint into the empty `directory`. Training may then continue."""


class TrainableBackend(Backend):
    """A backend that can be fine-tuned, and so can serve as `base`."""

    training_options: ClassVar[frozenset[str]] = frozenset()
    """Its `Operational` options that affect a fine-tune, though not its own speech."""

    @property
    def can_compute_losses(self) -> bool:
        return True

    @property
    @abstractmethod
    def recipe(self) -> Recipe:
        """The official hyperparameters. The config's `finetune` overrides them."""

    @property
    def training_limits(self) -> Limits:
        """The limits of the clips that the official trainer accepts."""
        return self.limits

    @abstractmethod
    def load_for_training(self) -> Trainee:
        """Load the model, and return it as a `Trainee`."""

    @abstractmethod
    def tuned(self, directory: Path) -> "TrainableBackend":
        """Return this backend with the checkpoint that `Trainee.save` wrote into `directory`."""
