"""The fine-tuning loop. A backend supplies the model, and defenses extend the loop."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch

from tts_audit.api.audio import Seconds
from tts_audit.api.errors import AuditError, Unusable
from tts_audit.api.hashing import derive_seed
from tts_audit.api.records import Record
from tts_audit.api.trainable import Recipe, Trainee
from tts_audit.runtime.disk_spill import SpillBuffer, load_spilled
from tts_audit.toolkit.batching import iter_batches
from tts_audit.toolkit.models import device, gpu_has_bfloat16
from tts_audit.training.callbacks import TrainingCallback

if TYPE_CHECKING:
    from tts_audit.training.lora import Adapter

Batch = Sequence[int]
"""Indices into `Training.examples`."""


class Stateful(Protocol):
    """An object whose state consists of tensors and plain Python values only."""

    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


class Training:
    """One fine-tune of `trainee` on `records`, with the hyperparameters in `recipe`.

    Before the first step, a `TrainingDefense` may replace `sample` and `step`, and add to
    `stop_rules`, `states`, `facts` and `callbacks`. `seed` sets the data order and the dropout.
    """

    def __init__(
        self,
        trainee: Trainee,
        recipe: Recipe,
        records: Sequence[Record],
        validation: Sequence[Record] = (),
        seed: int = 0,
    ) -> None:
        self.trainee, self.recipe, self.seed = trainee, recipe, seed
        self.records, self.examples, self.seconds = _prepare_examples(trainee, records)
        """The records that the backend can train on, with their examples and durations."""
        self.validation = _prepare_examples(trainee, validation)[1]
        """Examples of clips that are neither members nor non-members."""
        if not self.records:
            raise AuditError(
                "The backend can train on none of the records. Check `data.language` and the "
                "transcripts against the model's vocabulary.",
                code="no_trainable_records",
            )
        self.adapter = _create_adapter(trainee, recipe, seed)
        """The LoRA adapter, if the recipe has one. No other parameter is then trained."""
        groups = (
            group
            | {"params": [parameter for parameter in group["params"] if parameter.requires_grad]}
            for group in trainee.parameter_groups()
        )
        self.optimizer = torch.optim.AdamW(
            [group for group in groups if group["params"]],
            lr=recipe.learning_rate,
            betas=recipe.betas,
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self.sample: Callable[[int], Sequence[Sequence[Batch]]] = self._sample_epoch
        """Returns an epoch's steps, equally many in each epoch. A step is a list of batches."""
        self.step: Callable[[Sequence[Batch]], None] = self._run_optimizer_step
        """Updates the parameters once. The loop has set `optimizer`'s learning rate."""
        self.stop_rules: list[Callable[[], bool]] = []
        """Called after each epoch. Training stops when one of them returns True."""
        self.states: dict[str, Stateful] = {"optimizer": self.optimizer}
        """Saved and restored with the parameters."""
        self.facts: list[Callable[[], dict[str, Any]]] = []
        """Called when a checkpoint is saved. Each returns values to report, such as epsilon."""
        self.callbacks: list[TrainingCallback] = []
        """Called in order at the start and the end of each `run`, and by `length`."""
        self.steps_done = 0
        self.stopped = False

    @property
    def parameters(self) -> list[torch.nn.Parameter]:
        """The trained parameters."""
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    def precision(self) -> torch.autocast:
        """Return the autocast context in which a step computes its loss."""
        is_mixed = self.trainee.mixed_precision and gpu_has_bfloat16()
        return torch.autocast(device().type, torch.bfloat16, enabled=is_mixed)

    def length(self, recipe: Recipe | None = None) -> int:
        """Return the step count of `recipe`, by default `self.recipe`.

        The first callback that returns a step count overrides it.
        """
        recipe = recipe or self.recipe
        for callback in self.callbacks:
            if (step_count := callback.get_step_count(self, recipe)) is not None:
                return step_count
        return recipe.epochs * len(self.sample(0)) if recipe.steps is None else recipe.steps

    def run(self, until: int | None = None) -> Iterator[int]:
        """Train up to step `until`, by default `length()`, and yield `steps_done` after each step.

        A resumed run gives the same weights as an uninterrupted one.
        """
        for callback in self.callbacks:
            callback.on_run_start(self)
        step_count, steps_per_epoch = self.length(), len(self.sample(0))
        steps: Sequence[Sequence[Batch]] = ()
        while self.steps_done < (step_count if until is None else until) and not self.stopped:
            epoch, index = divmod(self.steps_done, steps_per_epoch)
            if index == 0 or not steps:
                steps = self.sample(epoch)
            for group in self.optimizer.param_groups:
                group["lr"] = self._compute_learning_rate(step_count)
            self.trainee.module.train()
            seed_everything(derive_seed(self.seed, "step", self.steps_done))
            self.step(steps[index])
            self.steps_done += 1
            if index + 1 == steps_per_epoch:
                # Call every rule, since a rule can have state.
                stop_requests = [rule() for rule in self.stop_rules]
                self.stopped = any(stop_requests)
            yield self.steps_done
        for callback in self.callbacks:
            callback.on_run_end(self)

    def state_dict(self) -> dict[str, Any]:
        """Return the progress, the weights and `states`, for a resume."""
        return {
            "progress": (self.steps_done, self.stopped),
            "weights": [tensor.detach() for tensor in self._list_state_tensors()],
            "states": {name: stateful.state_dict() for name, stateful in self.states.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a `state` that `state_dict` returned."""
        self.steps_done, self.stopped = state["progress"]
        with torch.no_grad():
            for tensor, saved in zip(self._list_state_tensors(), state["weights"], strict=True):
                tensor.copy_(saved)
        for name, stateful in self.states.items():
            stateful.load_state_dict(state["states"][name])

    def _list_state_tensors(self) -> list[torch.Tensor]:
        """Return the trained parameters and the module's persistent buffers."""
        module = self.trainee.module
        persistent_names = module.state_dict().keys()
        buffers = [buffer for name, buffer in module.named_buffers() if name in persistent_names]
        return [*self.parameters, *buffers]

    def _compute_learning_rate(self, step_count: int) -> float:
        step, warmup, peak = self.steps_done, self.recipe.warmup_steps, self.recipe.learning_rate
        if step < warmup:
            return peak * step / warmup
        if self.recipe.decay == "linear":
            return peak * (step_count - step) / (step_count - warmup)
        return peak

    def _sample_epoch(self, epoch: int) -> list[list[Batch]]:
        """Return the steps of `epoch`: shuffled batches, in groups of `recipe.accumulation`."""
        rng = np.random.default_rng(derive_seed(self.seed, "epoch", epoch))
        order = rng.permutation(len(self.examples)).tolist()
        max_seconds = self.recipe.batch_seconds or math.inf
        if self.recipe.batch_seconds:
            order.sort(key=self.seconds.__getitem__)

        def fits_budget(batch: list[int]) -> bool:
            seconds = sum(self.seconds[index] for index in batch)
            return len(batch) <= self.recipe.batch_size and seconds <= max_seconds

        batches = list(iter_batches(order, fits_budget))
        shuffled: list[Batch] = [batches[i] for i in rng.permutation(len(batches))]
        size = self.recipe.accumulation
        return [shuffled[start : start + size] for start in range(0, len(shuffled), size)]

    def _run_optimizer_step(self, batches: Sequence[Batch]) -> None:
        self.optimizer.zero_grad()
        for batch in batches:
            with self.precision():
                loss = self.trainee.loss([self.examples[index] for index in batch])
            if not loss.isfinite():
                raise AuditError(
                    f"Training diverged at step {self.steps_done + 1}. "
                    "Lower `finetune.learning_rate`.",
                    code="training_diverged",
                )
            (loss / len(batches)).backward()
        if self.recipe.clip_norm:
            for group in self.optimizer.param_groups:
                torch.nn.utils.clip_grad_norm_(group["params"], self.recipe.clip_norm)
        self.optimizer.step()


def seed_everything(seed: int) -> None:
    """Seed the global generators of `random`, NumPy, torch and CUDA with `seed`.

    Upstream losses sample their masks and noise from these generators.
    """
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


def _create_adapter(trainee: Trainee, recipe: Recipe, seed: int) -> "Adapter | None":
    if not recipe.lora:
        return None
    from tts_audit.training.lora import Adapter

    seed_everything(derive_seed(seed, "adapter"))
    return Adapter(trainee, recipe.lora)


def _prepare_examples(
    trainee: Trainee, records: Sequence[Record]
) -> tuple[list[Record], Sequence[Any], list[Seconds]]:
    """Return the usable `records`, their examples and their durations."""
    usable_records, examples, seconds, spill_buffer = [], [], [], SpillBuffer()
    for record in records:
        audio = record.audio()
        try:
            with torch.no_grad():
                examples.append(spill_buffer.add(trainee.example(record, audio)))
        except Unusable:
            continue
        usable_records.append(record)
        seconds.append(audio.seconds)
    return usable_records, load_spilled(examples), seconds
