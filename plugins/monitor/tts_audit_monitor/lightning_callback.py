"""The callback for Lightning."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn
from torch.utils.data import default_collate

from tts_audit_monitor.clip_losses import Clips, LossFunction
from tts_audit_monitor.monitor import LeakageMonitor


class LightningLeakageCallback(Callback):
    """Logs the leakage at each validation, keeps the last checkpoint under a limit, and stops.

    `members` and `nonmembers` are map-style datasets, which `collate_fn` batches. `compute_losses`
    takes the module and a batch on its device, and returns a loss for each clip. `directory` is by
    default that of the trainer's checkpoints. With `stop=False`, training continues past the
    limit. `options` go to `LeakageMonitor`.
    """

    def __init__(
        self,
        members: Clips,
        nonmembers: Clips,
        compute_losses: LossFunction,
        *,
        collate_fn: Callable[[list[Any]], Any] = default_collate,
        directory: str | Path | None = None,
        stop: bool = True,
        **options: Any,
    ) -> None:
        self._compute_losses = compute_losses
        self._collate_fn = collate_fn
        self._directory = directory
        self._stops_at_limit = stop
        self._trainer: Trainer | None = None
        options.setdefault("distributed", True)
        self.monitor = LeakageMonitor(
            members, nonmembers, self._compute_row_losses, directory or ".", **options
        )

    @property
    def checkpoint(self) -> Path | None:
        """The last checkpoint under the limit, before the first excess."""
        return self.monitor.checkpoint

    def state_dict(self) -> dict[str, Any]:
        return self.monitor.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.monitor.load_state_dict(state_dict)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._trainer = trainer
        self.monitor.directory = Path(
            self._directory
            or getattr(trainer.checkpoint_callback, "dirpath", None)
            or Path(trainer.default_root_dir, "checkpoints")
        )
        self.monitor.start_training(pl_module, trainer.global_step)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if _is_validation_in_fit(trainer):
            self._evaluate(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if _is_validation_in_fit(trainer):
            self._save_if_under_limit(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation:
            self._evaluate(trainer, pl_module)
            self._save_if_under_limit(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.monitor.log_summary()

    def _evaluate(self, trainer: Trainer, pl_module: LightningModule) -> None:
        evaluation = self.monitor.evaluate(pl_module, trainer.global_step)
        for name, value in evaluation.metrics.items():
            pl_module.log(f"val_{name}", value, sync_dist=True)
        if self._stops_at_limit and self.monitor.should_stop:
            trainer.should_stop = True

    def _save_if_under_limit(self, trainer: Trainer) -> None:
        """Save the current weights if they are under the limit, and delete the previous file."""
        monitor, evaluation = self.monitor, self.monitor.history[-1]
        if not monitor.limits.is_set or monitor.should_stop or evaluation.status != "under_limit":
            return
        previous = monitor.checkpoint
        path = monitor.directory.absolute() / f"under-limit-step={evaluation.step}.ckpt"
        # Recorded first, so that a run that resumes from this file knows of it.
        monitor.record_checkpoint(evaluation.step, path)
        trainer.save_checkpoint(path)
        # The file that this run resumed from may be in another run's directory.
        is_replaced = previous and previous != path and previous.parent == path.parent
        if is_replaced and trainer.is_global_zero:
            trainer.strategy.remove_checkpoint(str(previous))

    def _compute_row_losses(self, module: LightningModule, rows: list[Any]) -> Iterable[Any]:
        batch = self._collate_fn(rows)
        if self._trainer is None:  # The user calls `measure_base`, before `fit`.
            batch = module.transfer_batch_to_device(batch, module.device, 0)
            return self._compute_losses(module, batch)
        precision = self._trainer.precision_plugin
        batch = module._on_before_batch_transfer(precision.convert_input(batch))
        batch = self._trainer.strategy.batch_to_device(batch)
        with precision.val_step_context():
            return self._compute_losses(module, batch)


def _is_validation_in_fit(trainer: Trainer) -> bool:
    return trainer.state.fn == TrainerFn.FITTING and not trainer.sanity_checking
