"""Adds to results.json what explains its verdicts: slices, notes, a summary and next steps."""

from tts_audit.decision import Limit
from tts_audit.pipeline import DecidedAudit
from tts_audit.results import Results
from tts_audit_report.annotations.gate import describe_check
from tts_audit_report.annotations.recommendations import list_next_steps, select_model
from tts_audit_report.annotations.slices import compute_slices
from tts_audit_report.annotations.summary import build_summary
from tts_audit_report.annotations.warnings import list_issue_messages, list_warnings


def annotate_results(results: Results, audit: DecidedAudit) -> None:
    """Fill in the parts of `results` that describe the decision of `audit`."""
    plan = audit.plan
    gate = results["gate"]
    gate_decision = audit.decision.gate
    trials = [trial for trial in plan.trials if not trial.parent]
    for trial, result in zip(trials, results["results"], strict=True):
        if result["auc"] is not None:
            scores, is_leak = audit.scores[trial], result["verdict"] == "leak"
            result["slices"] = compute_slices(
                scores.sample, scores.rows, result["auc"], is_leak, plan.alpha
            )

    passing_models = [model for model in results["models"] if model["gate"] == "pass"]
    if gate and gate_decision:
        entries = gate["checks"][len(plan.skipped) :]
        for entry, check in zip(entries, gate_decision.checks, strict=True):
            entry["note"] = describe_check(check, Limit(gate["max_tpr"], gate["at_fpr"]))
        gate["choice"] = select_model(passing_models)
        if (count := gate.get("candidates", 1)) > 1:
            results["notes"].append(
                f"The gate's upper bounds are corrected for selecting among {count:,} checkpoints. "
                "If other clips than these made that selection, set `gate.candidates: 1`."
            )

    summary = results["summary"] = build_summary(plan, results["results"], audit.decision)
    summary["warnings"] = list_warnings(audit, results["results"])
    if list_issue_messages(audit.decision) and not passing_models:
        summary["next_steps"] = ["Fix what the warnings name, then run again."]
    elif plan.kind != "claim":
        summary["next_steps"] = list_next_steps(plan, results)
