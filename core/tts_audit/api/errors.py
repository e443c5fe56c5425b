"""Errors that a user sees as a short message. Each names the cause and how to fix it."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

QUOTED_OR_NUMBER = re.compile(r"""'[^']*'|"[^"]*"|\d+""")
FILE_NAME = re.compile(r"\S*[/\\.]\w\S*")


class AuditError(Exception):
    """The run can't continue. Finished work stays cached."""

    exit_status = 1
    code = "run_failed"

    def __init__(self, *args: object, code: str | None = None) -> None:
        """`code` is a stable identifier of the cause, for programs and tests."""
        super().__init__(*args)
        self.code = code or self.code


class InputError(AuditError):
    """Invalid usage, config or input. `problems` has one message for each that was found."""

    exit_status = 2
    code = "invalid_input"

    def __init__(self, problems: str | Iterable[str], code: str | None = None) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(self.problems), code=code)


class OutOfMemoryError(AuditError, MemoryError):
    """A batch of one item does not fit in memory."""

    code = "out_of_memory"


class Unusable(Exception):
    """One record can't be trained on or queried. It is counted, and the run continues.

    The message is a short reason that many records can share, and never a transcript.
    """


def group_errors(messages: Iterable[str]) -> list[str]:
    """Return `messages` with one summary for more than three that have the same cause.

    A message has the form "location: cause". Names and numbers in the cause are ignored.
    """
    by_cause: dict[str, list[str]] = {}
    for message in messages:
        cause = QUOTED_OR_NUMBER.sub("", message.split(": ", 1)[-1])
        by_cause.setdefault(FILE_NAME.sub("", cause), []).append(message)
    lines = []
    for group in by_cause.values():
        if len(group) > 3:
            locations = "; ".join(message.partition(": ")[0] for message in group[1:3])
            lines.append(f"{group[0]} ({len(group):,} in all, such as {locations})")
        else:
            lines += group
    return lines


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a hint for a `name` that is not among `known_names`."""
    choices = sorted(known_names)
    if matches := get_close_matches(name.lower(), choices, 1):
        return f"did you mean {matches[0]!r}?"
    return f"choose from {', '.join(choices)}" if choices else "there are none to choose from"
