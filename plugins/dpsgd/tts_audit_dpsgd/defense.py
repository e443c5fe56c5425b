"""The `dpsgd` defense component."""

from typing import TYPE_CHECKING

from tts_audit import Defense, TrainingDefense
from tts_audit_dpsgd.options import DpOptions

if TYPE_CHECKING:
    from tts_audit import Training


class DpSgd(DpOptions, TrainingDefense):
    """Fine-tunes with DP-SGD, which bounds what a model reveals of one record or one speaker."""

    @property
    def needs_speakers(self) -> bool:
        return self.unit == "speaker"

    def conflicts(self, other: Defense) -> str | None:
        if isinstance(other, TrainingDefense):
            return (
                f"'dpsgd' can't be stacked with {other.name!r}, whose use of private clips its "
                "epsilon would not count; list the two as separate defenses"
            )
        return None

    def adapt(self, training: "Training") -> None:
        from tts_audit_dpsgd.training import make_private

        make_private(training, self)
