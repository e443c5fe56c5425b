"""Prints the results of a run."""

from collections import defaultdict
from pathlib import Path

from tts_audit.cli.display import print_line, print_table
from tts_audit.results.schema import GateResult, ModelResult, Result, Results, supports_low_fpr
from tts_audit.statistics.figures import Interval, Rates

MAX_NOTES = 10


def print_results(results: Results) -> None:
    _print_result_table(results)
    summary, notes = results["summary"], results["notes"]
    print_line(summary["headline"], "bold")
    for line in [summary["certainty"], *summary["evidence"]]:
        print_line(line)
    for line in [*summary["warnings"], *notes[:MAX_NOTES]]:
        print_line(line, "yellow")
    if len(notes) > MAX_NOTES:
        print_line(f"The report has {len(notes) - MAX_NOTES} more notes.", "yellow")
    if gate := results["gate"]:
        _print_gate(gate, results["models"])
    print_line("Next:", "bold")
    for step in summary["next_steps"]:
        print_line(f"  {step}")
    print_line(results["provenance"]["reuse"])
    print_line(f"Report: {Path(results['provenance']['config']['output'], 'report.html')}")


def _print_result_table(results: Results) -> None:
    is_claim, rows = results["kind"] == "claim", []
    for result in results["results"]:
        labels = [result["defense"], result["threat"], result["level"]]
        if is_claim:
            test = result["set_test"]
            figures = [f"{test['p_value']:.3g}" if test else "", str(result["flagged"])]
        else:
            accuracy = _format_estimate(result["acc"], result["acc_interval"])
            figures = _format_rates(result, result, accuracy)
        rows.append([result["attack"], *labels, *figures, result["verdict"]])
        if mixed := result["mixed_draws"]:
            figures = ["", ""] if is_claim else _format_rates(result, mixed)
            rows.append(["  with mixed draws", *labels, *figures, mixed["verdict"]])
    headings = ["p-value", "Flagged"] if is_claim else ["AUC", "Accuracy", "TPR at 1% FPR"]
    print_table(["Attack", "Defense", "Needs", "Level", *headings, "Verdict"], rows)


def _print_gate(gate: GateResult, models: list[ModelResult]) -> None:
    print_line(f"Gate: {gate['status']}", "bold")
    attacks_by_outcome = defaultdict(list)
    for check in gate["checks"]:
        outcome = f"{check['level']} level: {check['status']}. {check['note']}"
        attacks_by_outcome[outcome].append(check["attack"])
    for outcome, attacks in attacks_by_outcome.items():
        print_line(f"  {', '.join(attacks)}, {outcome}")
    if len(models) > 1:
        print_line(f"Each model on its own, corrected for choosing one of {len(models)}:", "bold")
        for model in models:
            print_line(f"  {model['name']}: {model['gate']}")


def _format_rates(result: Result, rates: Rates, accuracy: str = "") -> list[str]:
    tpr = _format_estimate(rates["tpr_at_1pct_fpr"], rates["tpr_at_1pct_fpr_interval"])
    if tpr and not supports_low_fpr(result, rates):
        tpr = "too few to tell"
    return [_format_estimate(rates["auc"], rates["auc_interval"]), accuracy, tpr]


def _format_estimate(value: float | None, interval: Interval | None) -> str:
    return f"{value:.3f} ({interval[0]:.2f}-{interval[1]:.2f})" if interval else ""
