"""Accounts for the listed members that have no score, or that the trainer may have withheld."""

from collections.abc import Mapping

from tts_audit.api.backend import Backend
from tts_audit.api.validity import ValidityIssue
from tts_audit.config.attack import Attack
from tts_audit.decision.inputs import Coverage
from tts_audit.pipeline.plan import Plan
from tts_audit.pipeline.plan.trials import Trial
from tts_audit.results.schema import Failures

MAX_LOST_ROW_FRACTION, MAX_FAILED_GENERATION_FRACTION = 0.1, 0.5
MAX_WITHHELD_FRACTION = 0.99


def get_coverage(failures: Mapping[str, Failures], withheld_fraction: float = 0.0) -> Coverage:
    lost_rows = {group: counts["lost_rows"] for group, counts in failures.items()}
    return Coverage(
        lost_members=lost_rows.get("members", 0),
        lost_nonmembers=lost_rows.get("nonmembers", 0),
        withheld_fraction=withheld_fraction,
    )


def get_withheld_fraction(plan: Plan, trial: Trial) -> float:
    """Return `data.withheld`, or else the default of the target's trainer.

    It is 0 for the audit's own fine-tunes, whose training clips are known.
    """
    source, members = trial.variant.audited.source, plan.groups.clips.get("members")
    if not (isinstance(source, Backend) and members):
        return 0.0
    if plan.config.data.withheld is not None:
        return plan.config.data.withheld
    return min(source.count_withheld(len(members)) / len(members), MAX_WITHHELD_FRACTION)


def check_failure_rates(attack: Attack, failures: Mapping[str, Failures]) -> list[ValidityIssue]:
    """Return an issue for each group that lost so many rows that the rest may be biased."""
    if len(failures) < 2:
        return [ValidityIssue("no_members", "both", "The trainer rejected every member.")]
    issues, noun = [], "generations" if attack.uses_generations else "clips"
    for group, counts in failures.items():
        by_reason = counts["failed_generations"]
        failed_count = sum(by_reason.values())
        if (
            counts["lost_rows"] > MAX_LOST_ROW_FRACTION * counts["rows"]
            or failed_count > MAX_FAILED_GENERATION_FRACTION * counts["generations"]
        ):
            top_reason = max(by_reason, key=by_reason.__getitem__, default=None)
            cause = f" (most often: {top_reason})" if top_reason else ""
            message = (
                f"Among the {group}, {failed_count} of {counts['generations']} {noun} failed"
                f"{cause} and {counts['lost_rows']} of {counts['rows']} rows were lost, which may "
                "bias the result."
            )
            issues.append(ValidityIssue("too_many_failures", "both", message))
    return issues
