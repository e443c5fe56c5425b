"""The hooks through which a defense extends the training loop."""

from typing import TYPE_CHECKING

from tts_audit.api.trainable import Recipe

if TYPE_CHECKING:
    from tts_audit.training.loop import Training


class TrainingCallback:
    """Base class of the items in `Training.callbacks`. By default every method does nothing.

    A sweep over the training length calls `Training.run` once for each checkpoint, so the run
    hooks can be called several times. State that must survive a resume goes in `Training.states`.
    """

    def get_step_count(self, training: "Training", recipe: Recipe) -> int | None:
        """Return a step count that replaces that of `recipe`, or None to keep it."""
        return None

    def on_run_start(self, training: "Training") -> None:
        """Handle the start of `training.run`, before its first step."""

    def on_run_end(self, training: "Training") -> None:
        """Handle the end of `training.run`, before a checkpoint of the model is saved."""
