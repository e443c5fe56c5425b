"""Comparison of two runs: whether run B leaks less than run A."""

from collections import Counter
from typing import Any, Literal, NamedTuple, TypedDict

from tts_audit import InputError
from tts_audit.results import UNDEFENDED, Result
from tts_audit.statistics import ALPHA, Interval
from tts_audit_report.html.charts import Figure, Gallery
from tts_audit_report.html.curves import plot_roc
from tts_audit_report.html.page import render_page
from tts_audit_report.paired import Difference, PairedComparison
from tts_audit_report.run import LEVELS, ResultKey, Run, format_title, get_result_key

Change = Literal["less", "more", "inconclusive"]
HEADLINES: dict[Change, str] = {
    "less": "B leaks less than A",
    "more": "B leaks more than A",
    "inconclusive": "The comparison can't tell whether B leaks less than A",
}


class MetricComparison(Difference):
    """One metric in each run, as that run reports it, and the difference."""

    a: float
    a_interval: Interval
    b: float
    b_interval: Interval


class ResultPair(TypedDict):
    """The comparison of one attack, defense and level across both runs."""

    attack: str
    defense: str
    level: str
    change: Change
    auc: MetricComparison
    tpr_at_1pct_fpr: MetricComparison
    rows: dict[str, int]
    """Row counts: a, b, shared, and relabelled (shared, but a member in only one run)."""
    resampled: Literal["speakers", "recordings"]
    void: list[str]
    """The reasons why the difference is invalid. Empty if it is valid."""


class Comparison(TypedDict):
    a: str
    b: str
    verdict: Change
    headline: str
    levels: dict[str, Change]
    warnings: list[str]
    results: list[ResultPair]


class Message(NamedTuple):
    """A warning or an invalid reason. `run_label` is "A" or "B" if it applies to only one run."""

    text: str
    run_label: str = ""

    def __str__(self) -> str:
        return f"{self.run_label}: {self.text}" if self.run_label else self.text


def compare(a: Run, b: Run) -> Comparison:
    """Return whether `b` leaks less than `a`, from the results that both runs have."""
    results_a, results_b = _get_rated_results(a), _get_rated_results(b)
    shared_keys = [key for key in results_a if key in results_b]
    if not shared_keys:
        raise InputError(
            "The runs share no attack at the same level and defense: "
            f"A has {_format_attack_names(results_a)}; B has {_format_attack_names(results_b)}. "
            "Give both configs the same `attacks`.",
            "no_common_attack",
        )
    result_counts = Counter(defense for _, defense, _ in shared_keys)
    summary_warnings = _merge_summary_warnings(a, b)
    pairs, invalid_warnings = [], []
    for key in shared_keys:
        _, defense, _ = key
        # Bonferroni correction over two metrics (AUC and TPR) for each result of the model.
        alpha = ALPHA / 2 / result_counts[defense]
        reasons = _list_invalid_reasons(results_a[key], results_b[key])
        pairs.append(_compare_results(a, b, results_a[key], results_b[key], reasons, alpha))
        # A summary warning of both runs is already listed once, with no run label.
        invalid_warnings += [
            reason for reason in reasons if Message(reason.text) not in summary_warnings
        ]

    levels: dict[str, Change] = {}
    for level in LEVELS:
        level_pairs = [
            pair for pair in pairs if (pair["level"], pair["defense"]) == (level, UNDEFENDED)
        ]
        if level_pairs:
            levels[level] = _decide_level_change(level_pairs)
    verdict = _combine_changes(set(levels.values()))
    deciding_levels = [level for level, change in levels.items() if change == verdict]
    scope = ""
    if len(deciding_levels) == 1 and len(levels) > 1:
        scope = f" at the {deciding_levels[0]} level"

    warnings = [str(warning) for warning in summary_warnings + invalid_warnings]
    warnings += _collect_warnings(b, pairs, results_a.keys() ^ results_b.keys())
    if {"less", "more"} <= set(levels.values()):
        warnings.append("The levels disagree: B leaks less at one and more at the other.")
    return {
        "a": str(a.directory),
        "b": str(b.directory),
        "verdict": verdict,
        "headline": f"{HEADLINES[verdict]}{scope}.",
        "levels": levels,
        "warnings": list(dict.fromkeys(warnings)),
        "results": pairs,
    }


def render_comparison(comparison: Comparison, a: Run, b: Run) -> str:
    """Return the HTML page for `comparison`, with the ROC curves of runs `a` and `b`."""
    results_a = _get_rated_results(a)
    results_b = _get_rated_results(b)
    figures = []
    for pair in comparison["results"][: Gallery.MAX_FIGURES]:
        key = pair["attack"], pair["defense"], pair["level"]
        roc_curves = {"A": results_a[key]["roc"], "B": results_b[key]["roc"]}
        chart = plot_roc({name: curve for name, curve in roc_curves.items() if curve})
        figures.append(Figure(format_title(results_a[key]), [chart], bool(pair["void"])))
    curves = Gallery(figures, len(comparison["results"]))
    return render_page("comparison.html", **comparison, runs={"A": a, "B": b}, curves=curves)


def _get_rated_results(run: Run) -> dict[ResultKey, Result]:
    """Return the results of `run` that have an AUC. Raise `InputError` if none is comparable."""
    if run.is_claim:
        raise InputError(
            f"{run.directory} tests suspects, so it has no rate of leakage to compare. Give two "
            "audits of `data.members` or of `data.corpus`.",
            "no_rates",
        )
    rated = {
        get_result_key(result): result
        for result in run.results["results"]
        if result["auc"] is not None
    }
    if not rated:
        raise InputError(
            f"{run.directory} has no rates to compare. Its report says why.", "no_rates"
        )
    if any({row["member"] for row in run.get_rows(result)} != {0, 1} for result in rated.values()):
        raise InputError(
            f"scores.csv in {run.directory} lacks rows. Run the audit again.", "corrupt_results"
        )
    return rated


def _format_attack_names(results: dict[ResultKey, Result]) -> str:
    """Return the first five distinct attack names in `results`, joined by commas."""
    names = list(dict.fromkeys(attack for attack, _, _ in results))
    return ", ".join(names[:5])


def _list_invalid_reasons(result_a: Result, result_b: Result) -> list[Message]:
    """Return the reasons why the difference between `result_a` and `result_b` is invalid."""
    reasons = [Message(text, "A") for text in result_a["void"]]
    reasons += [Message(text, "B") for text in result_b["void"]]
    if changed := _find_changed_options(result_a["chain"], result_b["chain"]):
        text = (
            f'The attack "{result_a["attack"]}" differs between the runs in {", ".join(changed)}, '
            "so its difference says nothing about the models."
        )
        reasons.append(Message(text))
    return reasons


def _compare_results(
    a: Run, b: Run, result_a: Result, result_b: Result, invalid_reasons: list[Message], alpha: float
) -> ResultPair:
    """Return the difference between `result_a` and `result_b`, tested at level `alpha`."""
    rows_a, rows_b = a.get_rows(result_a), b.get_rows(result_b)
    paired = PairedComparison(rows_a, rows_b)
    labels_a = {(row["speaker"], row["id"]): row["member"] for row in rows_a}
    labels_b = {(row["speaker"], row["id"]): row["member"] for row in rows_b}
    shared_rows = labels_a.keys() & labels_b.keys()
    differences = paired.compute_auc(alpha), paired.compute_tpr(alpha)
    changes = {_classify_change(difference["interval"]) for difference in differences}
    return {
        "attack": result_a["attack"],
        "defense": result_a["defense"],
        "level": result_a["level"],
        "change": "inconclusive" if invalid_reasons else _combine_changes(changes),
        "auc": _build_metric_comparison(result_a, result_b, "auc", paired.compute_auc()),
        "tpr_at_1pct_fpr": _build_metric_comparison(
            result_a, result_b, "tpr_at_1pct_fpr", paired.compute_tpr()
        ),
        "rows": {
            "a": len(labels_a),
            "b": len(labels_b),
            "shared": len(shared_rows),
            "relabelled": sum(labels_a[row] != labels_b[row] for row in shared_rows),
        },
        "resampled": "speakers" if paired.is_clustered_by_speaker else "recordings",
        "void": [str(reason) for reason in invalid_reasons],
    }


def _classify_change(interval: Interval) -> Change:
    """Return the direction of a difference B - A whose confidence interval is `interval`."""
    low, high = interval
    if high < 0:
        return "less"
    return "more" if low > 0 else "inconclusive"


def _build_metric_comparison(
    a: Any, b: Any, metric: str, difference: Difference
) -> MetricComparison:
    return {
        "a": a[metric],
        "a_interval": a[f"{metric}_interval"],
        "b": b[metric],
        "b_interval": b[f"{metric}_interval"],
        **difference,
    }


def _find_changed_options(a: dict[str, Any], b: dict[str, Any]) -> list[str]:
    """Return the keys whose values differ between the attack chains `a` and `b`.

    With `top_layers`, each run selects its own `layers`, so that key is ignored.
    """
    ignored = "layers" if a.get("top_layers") else None
    return [key for key in a | b if key != ignored and a.get(key) != b.get(key)]


def _combine_changes(changes: set[Change]) -> Change:
    """Return the only conclusive value in `changes`, or "inconclusive"."""
    conclusive = changes - {"inconclusive"}
    return conclusive.pop() if len(conclusive) == 1 else "inconclusive"


def _decide_level_change(pairs: list[ResultPair]) -> Change:
    """Return the change at one level, from the strongest attacks in `pairs`.

    A model's leakage is that of its strongest attack, so a decrease in a weaker attack does not
    count.
    """
    if max(pairs, key=lambda pair: pair["auc"]["b"])["change"] == "less":
        return "less"
    best_on_a = max(pairs, key=lambda pair: pair["auc"]["a"])
    return "more" if best_on_a["change"] == "more" else "inconclusive"


def _merge_summary_warnings(a: Run, b: Run) -> list[Message]:
    """Return the summary warnings of `a` and `b`, labeled by run unless both have them."""
    warnings_a = a.results["summary"]["warnings"]
    warnings_b = b.results["summary"]["warnings"]
    merged = [Message(text, "" if text in warnings_b else "A") for text in warnings_a]
    return merged + [Message(text, "B") for text in warnings_b if text not in warnings_a]


def _collect_warnings(b: Run, pairs: list[ResultPair], unmatched: set[ResultKey]) -> list[str]:
    """Return warnings for a leak in `b`, unequal rows in `pairs`, and `unmatched` results."""
    warnings = []
    if b.results["summary"]["verdict"] == "leak":
        warnings.append("Whatever the difference, B's own audit finds that it leaks.")
    for level in LEVELS:
        for rows in (pair["rows"] for pair in pairs if pair["level"] == level):
            if rows["shared"] < max(rows["a"], rows["b"]) or rows["relabelled"]:
                warnings.append(
                    f"At the {level} level, A has {rows['a']:,} rows and B {rows['b']:,}; they "
                    f"share {rows['shared']:,}, of which {rows['relabelled']:,} changed group. "
                    "Each run is rated on its own rows, so the data may explain a difference."
                )
                break
    if unmatched:
        names = sorted({attack for attack, _, _ in unmatched})
        listed = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
        warnings.append(f"Results in one run only are left out: {len(unmatched):,} ({listed}).")
    return warnings
