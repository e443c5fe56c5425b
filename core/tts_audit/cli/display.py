"""Terminal output. Users' text is never interpreted as markup or as control codes."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tts_audit.api.errors import AuditError, InputError

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_line(message: object = "", style: str = "", *, error: bool = False) -> None:
    """Print `message` in the Rich `style`. With `error`, it goes to standard error."""
    Console(stderr=error).print(_escape_markup(message, style), soft_wrap=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table with the headings `columns`."""
    console, table = Console(), Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*map(_escape_markup, row))
    # A log has no width to fit, and a folded name can't be searched for.
    (console if console.is_terminal else Console(width=200)).print(table)


def print_error(error: BaseException) -> None:
    """Print `error` without tts-audit's traceback."""
    if isinstance(error, InputError) and len(error.problems) > 1:
        lines = ["", *(f"  - {problem}" for problem in error.problems)]
    elif isinstance(error, InputError):
        lines = error.problems
    elif isinstance(error, AuditError):
        lines = str(error).splitlines()
    elif isinstance(error, KeyboardInterrupt):
        lines = ["Interrupted. Finished work is kept: run the same command to resume."]
    else:
        cause = str(error).strip().partition("\n")[0][:300]
        lines = [f"{type(error).__name__}: {cause}", "Set TTS_AUDIT_DEBUG=1 to see where it arose."]
    print_line(" ".join(["Error:", *lines[:1]]).rstrip(), "red", error=True)
    for line in lines[1:]:
        print_line(line, error=True)


@contextmanager
def redirect_stdout_to_stderr() -> Iterator[None]:
    """Send to standard error what Python, native libraries and child processes print."""
    sys.stdout.flush()
    saved_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved_descriptor, 1)
        os.close(saved_descriptor)


def format_size(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count > 1e9 else f"{byte_count / 1e6:,.0f} MB"


def _escape_markup(value: object, style: str = "") -> Text:
    return Text(CONTROL_CHARACTER.sub(" ", str(value)), style)
