"""Progress display: bars on a terminal, and log lines in a file or a notebook."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from rich import progress
from rich.console import Console

logger = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 30.0
_display: ContextVar["progress.Progress | None"] = ContextVar("display", default=None)


@contextmanager
def show_progress(enabled: bool = True) -> Iterator[None]:
    """Show progress on stderr, if `enabled`: bars on a terminal, and otherwise log lines."""
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True, force_jupyter=False, force_terminal=sys.stderr.isatty()),
        refresh_per_second=2,
        speed_estimate_period=120,
    )
    token = _display.set(bars if enabled else None)
    try:
        with _log_to_stderr(bars) if enabled and not bars.console.is_terminal else nullcontext():
            yield
    finally:
        if bars.live.is_started:
            bars.stop()
        _display.reset(token)


@contextmanager
def _log_to_stderr(bars: progress.Progress) -> Iterator[None]:
    """Print the records of the "tts_audit" logger while `bars` is the active display."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    handler.addFilter(lambda _: _display.get() is bars)
    package_logger = logging.getLogger("tts_audit")
    previous_level, previous_propagate = package_logger.level, package_logger.propagate
    package_logger.addHandler(handler)
    package_logger.setLevel(min(package_logger.getEffectiveLevel(), logging.INFO))
    # A root handler, which some libraries install on import, would print each line again.
    package_logger.propagate = False
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)
        package_logger.propagate = previous_propagate


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the bar `description` by a number of `total` units."""
    if (bars := _display.get()) is None or not total:
        yield lambda _: None
        return
    if bars.console.is_terminal:
        bars.start()
    task_id = bars.add_task(description, total=total)
    task, last_log_time = bars.tasks[-1], time.monotonic()
    logger.info("%s: 0/%d", description, total)

    def advance(amount: int) -> None:
        nonlocal last_log_time
        bars.advance(task_id, amount)
        if time.monotonic() - last_log_time > LOG_INTERVAL_SECONDS and not task.finished:
            last_log_time, remaining = time.monotonic(), task.time_remaining
            estimate = f", about {format_duration(remaining)} left" if remaining else ""
            logger.info("%s: %d/%d%s", description, task.completed, total, estimate)

    yield advance


def format_duration(seconds: float) -> str:
    """Return `seconds` as a whole number of seconds, minutes or hours, at least 1."""
    if seconds < 100:
        unit, unit_seconds = "s", 1
    elif seconds < 6000:
        unit, unit_seconds = "min", 60
    else:
        unit, unit_seconds = "h", 3600
    return f"{max(round(seconds / unit_seconds), 1):,} {unit}"
