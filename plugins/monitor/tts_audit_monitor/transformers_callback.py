"""The callback for the Hugging Face Trainer."""

import math
from pathlib import Path
from typing import Any, cast

import torch
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from tts_audit_monitor.clip_losses import Clips, LossFunction
from tts_audit_monitor.monitor import LeakageMonitor
from tts_audit_monitor.transformers_losses import TrainerLosses

STATE_KEY = "tts_audit_monitor"
"""The key in `TrainerState.stateful_callbacks`. It is not the name of the class, which the trainer
would instantiate again from JSON, without the datasets."""


class LeakageCallback(TrainerCallback):
    """Logs the leakage at each evaluation and before each save, and stops `trainer` at a limit.

    `members` and `nonmembers` are datasets like the trainer's. `compute_losses` takes the model
    and a collated batch, and returns a loss for each clip; the default is the trainer's loss. With
    `stop=False`, training continues past the limit. `options` go to `LeakageMonitor`.
    """

    def __init__(
        self,
        trainer: Trainer,
        members: Clips,
        nonmembers: Clips,
        *,
        compute_losses: LossFunction | None = None,
        stop: bool = True,
        **options: Any,
    ) -> None:
        self._trainer = trainer
        self._losses = TrainerLosses(trainer, compute_losses)
        self._stops_at_limit = stop
        self._is_training = False
        self._logged_step: int | None = None
        options.setdefault("batch_size", trainer.args.per_device_eval_batch_size)
        options.setdefault("distributed", True)
        self.monitor = LeakageMonitor(
            members, nonmembers, self._losses, str(trainer.args.output_dir), **options
        )

    @property
    def checkpoint(self) -> Path | None:
        """The last checkpoint under the limit, before the first excess."""
        return self.monitor.checkpoint

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if saved_state := _get_callback_states(state).get(STATE_KEY):
            self.monitor.load_state_dict(saved_state["monitor"])
            self._losses.method = saved_state["method"]
            # A checkpoint's state is written before `on_save` records that checkpoint.
            self._record_checkpoint(state.global_step)
        self.monitor.start_training(self._model, state.global_step)
        self._is_training, self._logged_step = True, None

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._evaluate_before_save(state, control)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._evaluate_before_save(state, control)

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        # After training, the model may hold other weights than those of `state.global_step`.
        if not self._is_training:
            return
        metrics = kwargs["metrics"]
        metrics.update(self._evaluate(state, control))
        if args.save_strategy == "best" and self._should_skip_save():
            # This strategy sets `should_save` after the callbacks, if the metric has improved.
            name = "eval_" + str(args.metric_for_best_model).removeprefix("eval_")
            metrics[name] = math.nan

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._record_checkpoint(state.global_step)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._is_training = False
        self.monitor.log_summary()

    @property
    def _model(self) -> torch.nn.Module:
        return cast(torch.nn.Module, self._trainer.model)

    def _evaluate_before_save(self, state: TrainerState, control: TrainerControl) -> None:
        """Evaluate weights that the trainer will save without evaluating them.

        Otherwise `save_total_limit` could replace the last checkpoint under the limit with one of
        unknown leakage. This also cancels the save at the end of the epoch in which training stops.
        """
        if control.should_save and not control.should_evaluate:
            self._evaluate(state, control)

    def _evaluate(self, state: TrainerState, control: TrainerControl) -> dict[str, float]:
        """Return and log the metrics of the current step, and update `state` and `control`."""
        evaluation = self.monitor.evaluate(self._model, state.global_step)
        metrics = {f"eval_{name}": value for name, value in evaluation.metrics.items()}
        if self._logged_step != state.global_step:
            self._logged_step = state.global_step
            should_log = control.should_log  # `log` clears it, before the training loss is logged.
            self._trainer.log(dict(metrics))
            control.should_log = should_log
        _get_callback_states(state)[STATE_KEY] = {
            "monitor": self.monitor.state_dict(),
            "method": self._losses.method,
        }
        if self._should_stop():
            control.should_training_stop = True
        if self._should_skip_save():
            control.should_save = False
        return metrics

    def _should_stop(self) -> bool:
        return self._stops_at_limit and self.monitor.should_stop

    def _should_skip_save(self) -> bool:
        """Return whether the step is over the limit, or is invalid and may replace a valid one."""
        is_invalid = self.monitor.history[-1].status == "invalid"
        can_rotate = bool(self._trainer.args.save_total_limit and self.monitor.last_under_limit)
        return self._should_stop() or (self._stops_at_limit and is_invalid and can_rotate)

    def _record_checkpoint(self, step: int) -> None:
        path = self.monitor.directory / f"{PREFIX_CHECKPOINT_DIR}-{step}"
        self.monitor.record_checkpoint(step, path)


def _get_callback_states(state: TrainerState) -> dict[str, Any]:
    """Return the dict that is saved with each checkpoint. Its annotation upstream is a list."""
    return cast(dict[str, Any], state.stateful_callbacks)
