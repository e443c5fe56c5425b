"""The early-stopping defense, which ends a fine-tune when the validation loss stops falling."""

import math
from typing import TYPE_CHECKING, Any

from pydantic import PositiveInt

from tts_audit import AuditError, Defense, TrainingCallback, TrainingDefense, derive_seed

if TYPE_CHECKING:
    from tts_audit import Training


class EarlyStopping(TrainingDefense):
    """Keeps the epoch with the lowest loss on clips that are neither members nor non-members."""

    name = "early-stopping"
    needs_validation = True

    patience: PositiveInt = 3
    """Training stops after this many epochs in a row without a new lowest loss."""

    def conflicts(self, other: Defense) -> str | None:
        if isinstance(other, EarlyStopping):
            return "'early-stopping' is in one stack twice; remove one"
        return None

    def adapt(self, training: "Training") -> None:
        if not training.validation:
            raise AuditError(
                "early-stopping: the backend can use none of the validation clips. Give others, "
                "within its limits on length.",
                code="no_validation_clips",
            )
        monitor = EarlyStoppingMonitor(training, self.patience)
        training.stop_rules.append(monitor.should_stop)
        training.states[self.name] = monitor
        training.facts.append(monitor.get_facts)
        training.callbacks.append(monitor)


class EarlyStoppingMonitor(TrainingCallback):
    """Tracks the validation loss, and leaves the best weights in the model after each run."""

    def __init__(self, training: "Training", patience: int) -> None:
        self.training, self.patience = training, patience
        self.module = training.trainee.module
        self.best: dict[str, Any] = {"loss": math.inf, "step": 0, "weights": None}
        self.stale_epochs = 0
        self.latest_weights: dict[str, Any] | None = None
        """The last step's weights, while the model holds the best ones."""
        self.selection: dict[str, Any] = {}

    def should_stop(self) -> bool:
        """Evaluate the epoch, and return whether `patience` epochs passed with no lower loss."""
        self.stale_epochs += 1
        if (loss := self._compute_validation_loss()) < self.best["loss"]:
            self.best = {
                "loss": loss,
                "step": self.training.steps_done,
                "weights": self._copy_weights(),
            }
            self.stale_epochs = 0
        return self.stale_epochs >= self.patience

    def on_run_start(self, training: "Training") -> None:
        """Restore the last step's weights, so that a checkpoint does not change later steps."""
        if self.latest_weights:
            self.module.load_state_dict(self.latest_weights, strict=False)
            self.latest_weights = None

    def on_run_end(self, training: "Training") -> None:
        """Load the weights with the lowest validation loss into the model."""
        # A run can end within an epoch, so its last step is evaluated too.
        step, loss = training.steps_done, self._compute_validation_loss()
        if self.best["loss"] < loss:
            step, loss = self.best["step"], self.best["loss"]
            self.latest_weights = self._copy_weights()
            self.module.load_state_dict(self.best["weights"], strict=False)
        self.selection = {"best_step": step, "validation_loss": loss}

    def get_facts(self) -> dict[str, Any]:
        """Return the values for `models[].training` in results.json."""
        training = self.training
        return {
            "stopped_early": training.stopped and training.steps_done < training.length(),
            **self.selection,
            "validation_clips": len(training.validation),
        }

    def state_dict(self) -> Any:
        return self.best, self.stale_epochs, self.latest_weights

    def load_state_dict(self, state: Any) -> None:
        self.best, self.stale_epochs, self.latest_weights = state

    def _copy_weights(self) -> dict[str, Any]:
        """Return a CPU copy of the state without frozen parameters. With LoRA it is small."""
        frozen_ids = {id(p) for p in self.module.parameters() if not p.requires_grad}
        state = self.module.state_dict(keep_vars=True).items()
        return {
            name: tensor.detach().to("cpu", copy=True)
            for name, tensor in state
            if id(tensor) not in frozen_ids
        }

    def _compute_validation_loss(self) -> float:
        """Return the mean validation loss.

        Each clip has a fixed seed for masks and noise, so the loss depends on the weights alone.
        """
        import torch

        from tts_audit import seed_everything

        self.module.eval()
        losses = []
        for index, example in enumerate(self.training.validation):
            seed_everything(derive_seed(self.training.seed, "validation", index))
            with torch.no_grad():
                losses.append(self.training.trainee.example_loss(example).item())
        if not math.isfinite(loss := sum(losses) / len(losses)):
            raise AuditError(
                f"The validation loss is not finite after step {self.training.steps_done}. "
                "Lower `finetune.learning_rate`.",
                code="training_diverged",
            )
        return loss
