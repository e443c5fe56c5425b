"""ROC curves and score distributions."""

import numpy as np

from tts_audit.results import UNDEFENDED, Result, ScoreLine, format_percent
from tts_audit.statistics import Curve
from tts_audit_report.html.charts import Axis, Chart, Figure, Gallery
from tts_audit_report.run import Run, format_title

BIN_COUNT = 24
LOG_TICKS = {0.001: "0.1%", 0.01: "1%", 0.1: "10%", 1.0: "100%"}


def build_figures(run: Run) -> Gallery:
    """Return a figure per result of `run`: primary results, then undefended, then defended."""
    primary_results = list(run.primary_results.values())
    results = [result for result in run.results["results"] if run.get_rows(result)]
    results.sort(
        key=lambda result: (result not in primary_results, result["defense"] != UNDEFENDED)
    )
    figures = [_build_figure(run, result) for result in results[: Gallery.MAX_FIGURES]]
    return Gallery(figures, len(results))


def _build_figure(run: Run, result: Result) -> Figure:
    charts = [plot_histogram(run.get_rows(result), run.is_claim)]
    if result["roc"]:
        chart = plot_roc({"This attack": result["roc"]})
        charts.insert(0, chart)
        if (gate := run.results["gate"]) and result["defense"] == UNDEFENDED:
            chart.add_point((gate["at_fpr"], gate["max_tpr"]), 1, "The gate's limit")
    return Figure(format_title(result), charts, bool(result["void"]))


def plot_roc(curves: dict[str, Curve]) -> Chart:
    """Return a chart of the labeled ROC `curves`, on log-log axes to resolve low FPRs."""
    chart = Chart(
        "ROC curve",
        Axis("FPR", 0.001, 1, LOG_TICKS, log=True),
        Axis("TPR", 0.001, 1, LOG_TICKS | {0.001: "≤0.1%"}, log=True),
    )
    for color, (label, curve) in enumerate(curves.items()):
        line = list(zip(curve["fpr"], curve["tpr"], strict=True))
        low = list(zip(curve["fpr"], curve["low"], strict=True))
        high = list(zip(curve["fpr"], curve["high"], strict=True))
        chart.add_path("line", line, color, label)
        chart.add_path("band", low + high[::-1], color, "95% interval" if len(curves) == 1 else "")
    chart.add_path("guide", [(0.001, 0.001), (1, 1)], label="Chance")
    return chart


def plot_histogram(rows: list[ScoreLine], is_claim: bool) -> Chart:
    """Return the score histograms of `rows` for non-members and for members or suspects."""
    scores = np.array([row["score"] for row in rows])
    is_nonmember = np.array([row["member"] == 0 for row in rows])
    x_axis = Axis.from_values("Score", [scores.min(), scores.max()])
    edges = np.linspace(x_axis.low, x_axis.high, BIN_COUNT + 1)
    masks = {"Suspects" if is_claim else "Members": ~is_nonmember, "Non-members": is_nonmember}
    histograms = []
    for color, (name, mask) in enumerate(masks.items()):
        if mask.any():
            counts, _ = np.histogram(scores[mask].clip(x_axis.low, x_axis.high), edges)
            histograms.append((f"{name} ({mask.sum():,})", color, counts / mask.sum()))
    max_fraction = max(fractions.max() for _, _, fractions in histograms)
    y_axis = Axis.from_values("Fraction of the group", [0, max_fraction], format_percent)
    chart = Chart("Scores", x_axis, y_axis)
    for label, color, fractions in histograms:
        steps = zip(edges.repeat(2), [0, *fractions.repeat(2), 0], strict=True)
        chart.add_path("area", steps, color, label)
    return chart
