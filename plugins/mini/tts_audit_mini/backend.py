"""The `mini` backend's options and limits."""

from pathlib import Path
from typing import Any, Self

from tts_audit import AdaptableBackend, InputPath, Limits, Recipe, Synthesizer, Trainee


class Mini(AdaptableBackend):
    """A zero-shot model of 0.4 million parameters that trains in seconds. For demonstration."""

    name = "mini"
    thread_safe = True

    checkpoint: InputPath | None = None
    """A fine-tune's output directory. If unset, the weights are random: use `pretrain`."""

    @property
    def limits(self) -> Limits:
        return Limits(shortest=0.3, longest=20, characters=500)

    @property
    def batch_rows(self) -> int:
        return 320

    @property
    def recipe(self) -> Recipe:
        return Recipe(epochs=30, learning_rate=2e-3, batch_size=8, clip_norm=1.0)

    def describe(self) -> dict[str, Any]:
        if self.checkpoint is None:
            return {
                "caveat": "The demonstration model mini has random weights here: give it "
                "`checkpoint` or `pretrain`."
            }
        return {
            "caveat": "mini is a demonstration model. It shows how an audit works, and its "
            "results say nothing about any other text-to-speech system."
        }

    def load(self) -> Synthesizer:
        from tts_audit_mini.network import Network
        from tts_audit_mini.synthesis import MiniSynthesizer

        return MiniSynthesizer(Network.load(self.checkpoint, self.adapter))

    def load_for_training(self) -> Trainee:
        from tts_audit_mini.network import Network
        from tts_audit_mini.training import MiniTrainee

        return MiniTrainee(Network.load(self.checkpoint, self.adapter))

    def tuned(self, directory: Path) -> Self:
        return self.model_copy(update={"checkpoint": directory, "adapter": None})
