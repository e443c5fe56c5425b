"""The attack kinds in paragraph 55 of the EDPB's Opinion 28/2024, and which were tested."""

from typing import NamedTuple

from tts_audit.decision import combine_verdicts
from tts_audit.results import Result, list_verdicts
from tts_audit_report.run import Run


class AttackKind(NamedTuple):
    name: str
    question: str
    results: list[Result]

    @property
    def verdict(self) -> str:
        return combine_verdicts(list_verdicts(self.results)) if self.results else "not tested"


def list_attack_kinds(run: Run) -> list[AttackKind]:
    """Return each attack kind with the undefended results of `run` that test it."""

    def filter_by_level(level: str) -> list[Result]:
        return [result for result in run.undefended if result["level"] == level]

    regurgitation_results = [
        result for result in filter_by_level("record") if result.get("regurgitation")
    ]
    return [
        AttackKind(
            "Membership inference, recordings",
            "Was this recording trained on?",
            filter_by_level("record"),
        ),
        AttackKind(
            "Membership inference, speakers",
            "Was this person's voice trained on?",
            filter_by_level("speaker"),
        ),
        AttackKind(
            "Regurgitation",
            "Given the text and another clip of the speaker, does the model come closer to a "
            "training recording than to others? The query `other-reference` tests that.",
            regurgitation_results,
        ),
        AttackKind(
            "Attribute inference", "Does the model reveal a trait of a person in its data?", []
        ),
        AttackKind(
            "Exfiltration", "Can someone who has none of the data get it out of the model?", []
        ),
        AttackKind(
            "Model inversion", "Can a voice be derived from the model's generations or weights?", []
        ),
        AttackKind(
            "Reconstruction", "Can a recording or a transcript be rebuilt from the model?", []
        ),
    ]
