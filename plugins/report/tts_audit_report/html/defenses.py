"""The trade-off between privacy and speech quality for each defense."""

from collections import defaultdict
from dataclasses import dataclass

from tts_audit.results import UNDEFENDED, ModelResult, Result, format_percent
from tts_audit_report.html.charts import MARKER_PATHS, Axis, Chart, Figure, Gallery
from tts_audit_report.html.page import format_number, format_settings
from tts_audit_report.run import THREAT_LABELS, Run, select_strongest

QUALITY_METRICS = (
    ("wer", "AUC against WER", "WER (lower is better)", format_percent),
    (
        "speaker_similarity",
        "AUC against speaker similarity",
        "Speaker similarity (higher is better)",
        format_number,
    ),
)


@dataclass(frozen=True)
class Tradeoff:
    """A model and the strongest attack on it for one threat and level."""

    model: ModelResult
    result: Result

    @property
    def name(self) -> str:
        return "No defense" if self.model["defense"] == UNDEFENDED else self.model["defense"]


def list_tradeoffs(run: Run) -> list[Tradeoff]:
    """Return the trade-offs of `run` by threat and level, or none if it has no defense."""
    models = run.results["models"]
    if all(model["defense"] == UNDEFENDED for model in models):
        return []
    tradeoffs = [
        Tradeoff(model, result)
        for model in models
        for result in select_strongest(run.get_model_results(model))
    ]
    return sorted(
        tradeoffs, key=lambda tradeoff: (tradeoff.result["threat"], tradeoff.result["level"])
    )


def build_figures(run: Run) -> Gallery:
    """Return a figure for each threat, level and sweep setting of `run`."""
    groups = defaultdict(list)
    for tradeoff in list_tradeoffs(run):
        model, result = tradeoff.model, tradeoff.result
        if model["quality"] and result["auc"] is not None and not result["void"]:
            threat_label = THREAT_LABELS[result["threat"]] if run.has_weights else ""
            parts = [
                f"{result['level'].capitalize()} level",
                threat_label,
                format_settings(model["sweep"]),
            ]
            groups[", ".join(filter(None, parts))].append(tradeoff)
    # Each group starts with the undefended model, which takes one marker in every chart.
    defenses_per_chart = len(MARKER_PATHS) - 1
    pages = [
        (title, [undefended, *defended[start : start + defenses_per_chart]])
        for title, (undefended, *defended) in groups.items()
        for start in range(0, len(defended), defenses_per_chart)
    ]
    return Gallery([_build_figure(*page) for page in pages[: Gallery.MAX_FIGURES]], len(pages))


def _build_figure(title: str, tradeoffs: list[Tradeoff]) -> Figure:
    auc_bounds = [
        bound for tradeoff in tradeoffs for bound in tradeoff.result["auc_interval"] or []
    ]
    auc_axis = Axis.from_values("AUC (lower is more private)", [0.5, 1, *auc_bounds])
    charts = []
    qualities = [tradeoff.model["quality"] or {} for tradeoff in tradeoffs]
    for key, name, label, format_tick in QUALITY_METRICS:
        bounds = [bound for quality in qualities for bound in quality[f"{key}_interval"]]
        chart = Chart(name, Axis.from_values(label, bounds, format_tick), auc_axis)
        for color, (tradeoff, quality) in enumerate(zip(tradeoffs, qualities, strict=True)):
            point = (quality[key], tradeoff.result["auc"] or 0)
            auc_interval = tradeoff.result["auc_interval"]
            chart.add_point(point, color, tradeoff.name, quality[f"{key}_interval"], auc_interval)
        chart.add_horizontal_line(0.5, "Chance")
        charts.append(chart)
    return Figure(title, charts)
