"""DP-SGD as a step of the core's loop.

The model is never wrapped in Opacus. In a batch, the padding and the loss's denominator make each
example's gradient depend on the others, so examples go through the model one at a time. Their
gradients are clipped and summed here, and Opacus adds the noise.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from opacus.optimizers import DPOptimizer

from tts_audit import AuditError, InputError, Recipe, Training, TrainingCallback
from tts_audit_dpsgd import secure_rng
from tts_audit_dpsgd.budget import PrivacyBudget
from tts_audit_dpsgd.options import DpOptions

Unit = Sequence[int]
"""The example indices of one record or of one speaker."""

MAX_DEFAULT_LEARNING_RATE = 2e-4
"""Under noise, Adam moves every weight at random by about the learning rate in each step."""


def make_private(training: Training, options: DpOptions) -> None:
    """Replace the sampling and the optimizer step of `training` with DP-SGD under `options`."""
    units = _group_units(training, options)
    delta = options.delta or min(1e-5, 0.1 / len(units))
    if delta >= 1 / len(units):
        raise InputError(
            f"dpsgd: with {len(units)} {options.unit}s, a `delta` of {delta:g} would allow one of "
            "them to be published whole. Lower it, or leave it out.",
            "delta_too_large",
        )
    steps_per_epoch = math.ceil(len(units) / options.batch_size)
    # The loop calls `sample` more than once per epoch. So each step receives all units and samples
    # from them itself, and no sample is revealed early or used twice.
    training.sample = lambda epoch: [units] * steps_per_epoch
    if epochs := options.epochs:
        training.callbacks.append(FixedStepCount(epochs * steps_per_epoch))
    recipe = training.recipe
    step_count = training.length()
    learning_rate = options.learning_rate or min(recipe.learning_rate, MAX_DEFAULT_LEARNING_RATE)
    # A warm-up that was set for small batches could be longer than this whole training.
    changes = {
        "learning_rate": learning_rate,
        "warmup_steps": min(recipe.warmup_steps, step_count // 10),
    }
    training.recipe = recipe.model_copy(update=changes)

    budget = PrivacyBudget(options.epsilon, delta, 1 / steps_per_epoch, step_count)
    training.step = PrivateStep(training, budget, options.clip_norm, len(units) / steps_per_epoch)
    training.states[options.name] = budget.accountant
    settings = {"unit": options.unit, "units": len(units), "learning_rate": learning_rate}
    training.facts.append(lambda: budget.get_facts() | settings)


def _group_units(training: Training, options: DpOptions) -> list[Unit]:
    """Return the example indices of each privacy unit that `options.unit` defines."""
    units: dict[object, list[int]] = defaultdict(list)
    for index, record in enumerate(training.records):
        units[record.speaker if options.unit == "speaker" else index].append(index)
    return list(units.values())


class FixedStepCount(TrainingCallback):
    """Sets the training length to `step_count` for every recipe."""

    def __init__(self, step_count: int) -> None:
        self.step_count = step_count

    def get_step_count(self, training: Training, recipe: Recipe) -> int:
        return self.step_count


class PrivateStep:
    """One DP-SGD step: sample units, clip their gradients to `clip_norm`, sum, and add noise."""

    def __init__(
        self, training: Training, budget: PrivacyBudget, clip_norm: float, expected_units: float
    ) -> None:
        self.training = training
        self.budget = budget
        self.optimizer = DPOptimizer(
            training.optimizer,
            noise_multiplier=budget.noise_multiplier,
            max_grad_norm=clip_norm,
            expected_batch_size=expected_units,
            secure_mode=True,
        )
        self.parameters = self.optimizer.params
        module = training.trainee.module
        persistent_names = module.state_dict().keys()
        self.buffers = {
            name: buffer.clone()
            for name, buffer in module.named_buffers()
            if name in persistent_names
        }

    def __call__(self, units: Sequence[Unit]) -> None:
        secure_rng.reseed_global_generators()
        self.optimizer.generator = secure_rng.create_noise_generator(self.parameters[0].device)
        self.optimizer.zero_grad(set_to_none=True)
        gradient_sums = [torch.zeros_like(parameter) for parameter in self.parameters]
        for index in secure_rng.sample_poisson(len(units), self.budget.sample_rate):
            gradients = self._compute_gradients(units[index])
            norm = torch.nn.utils.get_total_norm(gradients).item()
            if not math.isfinite(norm):
                raise AuditError(
                    f"Training diverged at step {self.training.steps_done + 1}. "
                    "Lower the `learning_rate` of dpsgd.",
                    code="training_diverged",
                )
            clip_factor = min(self.optimizer.max_grad_norm / (norm + 1e-6), 1)
            for gradient_sum, gradient in zip(gradient_sums, gradients, strict=True):
                gradient_sum.add_(gradient, alpha=clip_factor)
        # Opacus adds a zero gradient to the sum, so an empty sample gets the same noise.
        for parameter, gradient_sum in zip(self.parameters, gradient_sums, strict=True):
            parameter.summed_grad = gradient_sum
            parameter.grad_sample = torch.zeros_like(gradient_sum)[None]
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=True)
        self.budget.record_step()

    def _compute_gradients(self, unit: Unit) -> list[torch.Tensor]:
        """Return the mean gradient of the examples in `unit`, for each parameter."""
        trainee = self.training.trainee
        for parameter in self.parameters:
            parameter.grad = None
        for index in unit:
            with self.training.precision():
                loss = trainee.example_loss(self.training.examples[index])
            (loss / len(unit)).backward()
            # Restore the buffers. Batch norm's running statistics, for example, would otherwise
            # depend on the clip without noise.
            for name, original in self.buffers.items():
                trainee.module.get_buffer(name).copy_(original)
        return [
            torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            for parameter in self.parameters
        ]
