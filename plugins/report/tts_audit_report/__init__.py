"""The HTML report, the results in words, and the commands that read a finished audit."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tts_audit import hookimpl

if TYPE_CHECKING:
    import click

    from tts_audit import Audit

hooks_version = 1


@hookimpl
def register_reporters() -> list[type]:
    from tts_audit_report.reporter import HtmlReporter

    return [HtmlReporter]


@hookimpl
def register_commands() -> list["click.Command"]:
    from tts_audit_report.commands import compare, export, exposed, report

    return [report, compare, exposed, export]


@hookimpl
def compare_audits(a: "Audit", b: "Audit") -> Mapping[str, Any]:
    from tts_audit_report.comparison import compare
    from tts_audit_report.run import Run

    return compare(Run.from_audit(a), Run.from_audit(b))
