"""Validity issues: the typed reasons for which a result can't be trusted."""

from dataclasses import dataclass
from typing import Literal

Blocks = Literal["finding", "clean", "both"]
"""The verdicts that an issue rules out: "leak" and "used", or "no leak found" and a pass."""


@dataclass(frozen=True)
class ValidityIssue:
    """The output of a failed check. The decision reads `blocks`, and never `message`."""

    code: str
    """A stable identifier, such as "same_model"."""
    blocks: Blocks
    message: str
    """The cause and a hint, for the user. It must not quote a transcript."""
