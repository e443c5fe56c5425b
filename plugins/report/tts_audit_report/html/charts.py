"""Chart geometry. Each mark is an SVG path, which templates/charts.html renders."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

from tts_audit.statistics import Interval

Point = tuple[float, float]
MARKER_PATHS = (
    "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
    "m-4-4h8v8h-8z",
    "m0-5.5l5.5 9.5h-11z",
    "m0-5.5l5.5 5.5l-5.5 5.5l-5.5-5.5z",
    "m0 5.5l5.5-9.5h-11z",
    "m-2-5h4v3h3v4h-3v3h-4v-3h-3v-4h3z",
)
"""One marker shape per series, so that a chart is readable in grayscale."""


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: dict[float, str]
    log: bool = False

    @classmethod
    def from_values(
        cls,
        label: str,
        values: Iterable[float],
        format_tick: Callable[[float], str] = "{:g}".format,
    ) -> Self:
        """Return an axis that covers `values` with round ticks, in at most six steps."""
        low, high = min(values := list(values)), max(values)
        span = max(high - low, 1e-4 * abs(high)) if high > low else abs(high) or 1
        unit = 10 ** math.floor(math.log10(span / 5))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * 5 >= span * 0.999)
        first = math.floor(low / step + 1e-6)
        last = max(math.ceil(high / step - 1e-6), first + 1)
        ticks = [index * step for index in range(first, last + 1)]
        return cls(label, ticks[0], ticks[-1], {tick: format_tick(tick) for tick in ticks})

    def normalize(self, value: float) -> float:
        """Return the position of `value` on the axis, clamped to the range 0 to 1."""
        scale = math.log if self.log else float
        clamped = min(max(value, self.low), self.high)
        return (scale(clamped) - scale(self.low)) / (scale(self.high) - scale(self.low))


@dataclass(frozen=True)
class Mark:
    kind: str
    color: int
    path: str


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    height: int = 280
    image: str = ""
    """A data URL that fills the plot."""
    marks: list[Mark] = field(default_factory=list)
    legend: dict[str, Mark] = field(default_factory=dict)
    width: ClassVar = 420
    left: ClassVar = 62
    right: ClassVar = 400
    top: ClassVar = 10

    @property
    def bottom(self) -> int:
        return self.height - 44

    def scale_x(self, value: float) -> float:
        return round(self.left + (self.right - self.left) * self.x.normalize(value), 1)

    def scale_y(self, value: float) -> float:
        return round(self.bottom - (self.bottom - self.top) * self.y.normalize(value), 1)

    def add_path(self, kind: str, points: Iterable[Point], color: int = 0, label: str = "") -> None:
        """Add a path through `points`, with a legend entry if `label` is set.

        `kind` is a class in style.css: line, trace, whisker, guide, band or area.
        """
        path = "M" + " ".join(f"{self.scale_x(x):g},{self.scale_y(y):g}" for x, y in points)
        self.marks.append(Mark(kind, color, path))
        if label:
            legend_path = "M2 2h18v10h-18z" if kind in ("band", "area") else "M1 7h20"
            self.legend[label] = Mark(kind, color, legend_path)

    def add_point(
        self,
        point: Point,
        color: int,
        label: str,
        x_interval: Interval | None = None,
        y_interval: Interval | None = None,
    ) -> None:
        """Add a marker at `point`, with error bars for `x_interval` and `y_interval`."""
        x, y = point
        if x_interval:
            self.add_path("whisker", [(end, y) for end in x_interval], color)
        if y_interval:
            self.add_path("whisker", [(x, end) for end in y_interval], color)
        self.marks.append(
            Mark("dot", color, f"M{self.scale_x(x)} {self.scale_y(y)}{MARKER_PATHS[color]}")
        )
        self.legend[label] = Mark("dot", color, f"M11 7{MARKER_PATHS[color]}")

    def add_horizontal_line(self, y: float, label: str) -> None:
        self.add_path("guide", [(self.x.low, y), (self.x.high, y)], label=label)


@dataclass(frozen=True)
class Figure:
    """A row of charts under one title."""

    title: str
    charts: Sequence[Chart]
    is_invalid: bool = False


@dataclass(frozen=True)
class Gallery:
    """The first `MAX_FIGURES` of `total` figures. A sweep can produce thousands."""

    figures: list[Figure]
    total: int
    MAX_FIGURES: ClassVar = 60
