"""A curve for each swept key, with all other settings held constant."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from tts_audit.config import WEIGHT_OPTIONS, format_sweep_suffix
from tts_audit.results import UNDEFENDED, format_percent, supports_low_fpr
from tts_audit.statistics import Interval
from tts_audit_report.html.charts import MARKER_PATHS, Axis, Chart, Figure, Gallery
from tts_audit_report.html.curves import LOG_TICKS
from tts_audit_report.html.defenses import QUALITY_METRICS
from tts_audit_report.html.page import format_number, format_settings
from tts_audit_report.run import Run

Series = dict[Any, Any]
"""Maps each value of the swept key to its result or quality metrics."""
MAX_TICKS = 8
STEPS = "training steps"


@dataclass(frozen=True)
class SweepGroup:
    key: str
    level: str
    defense: str = ""

    @property
    def title(self) -> str:
        defense = self.defense and f"defense {self.defense}"
        return _join_labels(f"By {self.key}", f"{self.level} level", defense)


@dataclass(frozen=True)
class Metric:
    title: str
    axis: Axis
    guide: tuple[float, str] | None
    get_estimate: Callable[[Any], tuple[float, Interval | None]]


LEAK_METRICS = (
    Metric(
        "Separation of members and non-members",
        Axis.from_values("AUC", [0, 1]),
        (0.5, "Chance"),
        lambda result: (result["auc"], result["auc_interval"]),
    ),
    Metric(
        "TPR at 1% FPR",
        Axis.from_values("TPR", [0, 1], format_percent),
        (0.01, "Chance"),
        lambda result: (result["tpr_at_1pct_fpr"], result["tpr_at_1pct_fpr_interval"]),
    ),
)
CLAIM_METRIC = Metric(
    "p-value of the suspect set",
    Axis("p-value", 0.001, 1, {p: f"{p:g}" for p in LOG_TICKS} | {0.001: "≤0.001"}, log=True),
    (0.05, "Significance level"),
    lambda result: (result["set_test"]["p_value"], None),
)


def build_figures(run: Run) -> Gallery:
    """Return the sweep figures of `run`, with the quality figure in second position."""
    series_by_group = _collect_series(run)
    pages: list[tuple[SweepGroup, dict[str, Series]]] = []
    for group in sorted(series_by_group, key=lambda group: bool(group.defense)):
        named_series = [item for item in series_by_group[group].items() if len(item[1]) > 1]
        for start in range(0, len(named_series), len(MARKER_PATHS)):
            pages.append((group, dict(named_series[start : start + len(MARKER_PATHS)])))
    metrics: Sequence[Metric] = [CLAIM_METRIC] if run.is_claim else LEAK_METRICS
    if not any(map(supports_low_fpr, run.results["results"])):
        metrics = metrics[:1]
    figures = [
        Figure(group.title, [_plot_sweep(group.key, curves, metric) for metric in metrics])
        for group, curves in pages[: Gallery.MAX_FIGURES]
    ]
    quality = _build_quality_figures(run)
    return Gallery([*figures[:1], *quality, *figures[1:]], len(pages) + len(quality))


def _find_checkpoint_keys(run: Run) -> set[str]:
    """Return the swept keys of `run` whose checkpoints have known, distinct step counts."""
    keys = set()
    for key in (f"target.{option}" for option in WEIGHT_OPTIONS):
        models = [model for model in run.results["models"] if key in model["sweep"]]
        steps = {model["sweep"][key]: model["training"].get("steps") for model in models}
        if steps and len(set(steps.values()) - {None}) == len(steps):
            keys.add(key)
    return keys


def _build_quality_figures(run: Run) -> list[Figure]:
    """Return a figure of speech quality by checkpoint, if `run` has two or more."""
    models = [
        model
        for model in run.results["models"]
        if model["defense"] == UNDEFENDED and model["quality"]
    ]
    if len(models) < 2:
        return []
    key = STEPS if _find_checkpoint_keys(run) else "model"
    series: Series = {
        model["training"]["steps"] if key == STEPS else model["name"]: model["quality"]
        for model in models
    }
    charts = []
    for metric_key, _, label, format_tick in QUALITY_METRICS:
        get_estimate = itemgetter(metric_key, f"{metric_key}_interval")
        bounds = [bound for quality in series.values() for bound in get_estimate(quality)[1]]
        metric = Metric(
            label.partition(" (")[0],
            Axis.from_values(label, bounds, format_tick),
            None,
            get_estimate,
        )
        if len(series) > 1:
            charts.append(_plot_sweep(key, {"Quality": series}, metric))
    return [Figure(f"Quality by {key}", charts)] if charts else []


def _collect_series(run: Run) -> dict[SweepGroup, dict[str, Series]]:
    """Return the series of `run` by sweep group and label, without invalid results."""
    series_by_group: dict[SweepGroup, dict[str, Series]] = defaultdict(lambda: defaultdict(dict))
    checkpoint_keys = _find_checkpoint_keys(run)
    for model in run.results["models"]:
        for result in run.get_model_results(model):
            if result["void"] or result["set_test" if run.is_claim else "auc"] is None:
                continue
            sweep, level = result["sweep"], result["level"]
            attack = result["attack"].removesuffix(format_sweep_suffix(sweep))
            defense = "" if model["defense"] == UNDEFENDED else model["defense"]
            for key, value in sweep.items():
                name = _join_labels(attack, format_settings(_omit_keys(sweep, key)))
                if key in checkpoint_keys:
                    key, value = STEPS, model["training"]["steps"]
                series_by_group[SweepGroup(key, level, defense)][name][value] = result
            for key, value in model["defense_sweep"].items():
                stack = "+".join(spec["name"] for spec in model["stack"])
                other_settings = (
                    format_settings(_omit_keys(spec, key, "name")) for spec in model["stack"]
                )
                name = _join_labels(attack, format_settings(sweep), *other_settings)
                series_by_group[SweepGroup(f"{stack} {key}", level)][name][value] = result
    return series_by_group


def _join_labels(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def _omit_keys(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}


def _plot_sweep(key: str, curves: dict[str, Series], metric: Metric) -> Chart:
    """Return a chart of `metric` against the swept `key`, with one series per item of `curves`."""
    values = list(dict.fromkeys(value for series in curves.values() for value in series))
    is_numeric = all(type(value) in (int, float) for value in values)
    if is_numeric:
        positions = _scale_values(values)
    else:
        positions = {value: float(index) for index, value in enumerate(values)}
    low, high = min(positions.values()), max(positions.values())
    margin = (high - low) * (0.08 if is_numeric else 0.5 / (len(values) - 1))
    axis = Axis(key, low - margin, high + margin, _select_ticks(positions, is_numeric))
    chart = Chart(metric.title, axis, metric.axis)
    for color, (name, series) in enumerate(curves.items()):
        x_offset = (color - (len(curves) - 1) / 2) * (axis.high - axis.low) / 60
        line = []
        for value in sorted(series, key=positions.__getitem__):
            estimate, interval = metric.get_estimate(series[value])
            line.append((positions[value] + x_offset, estimate))
            chart.add_point(line[-1], color, name, y_interval=interval)
        if is_numeric:
            chart.add_path("line", line, color)
    if metric.guide:
        chart.add_horizontal_line(*metric.guide)
    return chart


def _scale_values(values: list[float]) -> dict[Any, float]:
    """Return the x position of each of `values`: logarithmic if max / min exceeds 30."""
    use_log_scale = min(values) > 0 and max(values) > 30 * min(values)
    return {value: math.log(value) if use_log_scale else value for value in sorted(values)}


def _select_ticks(positions: dict[Any, float], is_numeric: bool) -> dict[float, str]:
    """Return tick labels for `positions`. Crowded numbers are skipped, and names are truncated."""
    if not is_numeric:
        max_length = max(48 // len(positions), 2)
        names = {position: str(value) for value, position in positions.items()}
        return {
            position: name if len(name) <= max_length else f"…{name[1 - max_length :]}"
            for position, name in names.items()
        }
    min_gap = (max(positions.values()) - min(positions.values())) / MAX_TICKS * 0.8
    ticks: dict[float, str] = {}
    for value, position in positions.items():
        if not ticks or position - max(ticks) >= min_gap:
            ticks[position] = format_number(value, 6)
    return ticks
