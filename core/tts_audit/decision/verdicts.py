"""The verdicts and statuses. Reading stored results needs these, and none of the statistics."""

from collections.abc import Iterable
from typing import Literal

Verdict = Literal["leak", "no leak found", "used", "inconclusive"]
GateStatus = Literal["pass", "fail", "inconclusive"]
EXIT_STATUSES = {"pass": 0, "fail": 3, "inconclusive": 4}


def combine_verdicts(verdicts: Iterable[Verdict]) -> Verdict:
    """Return a finding if there is one, and "no leak found" only if all `verdicts` say so."""
    distinct = set(verdicts)
    if findings := distinct & {"leak", "used"}:
        return findings.pop()
    return "no leak found" if distinct == {"no leak found"} else "inconclusive"


def get_exit_status(gate_status: GateStatus | None) -> int:
    """Return the exit status of a finished run. `gate_status` is None without a gate."""
    return EXIT_STATUSES[gate_status] if gate_status else 0
