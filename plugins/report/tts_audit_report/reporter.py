"""The reporter that writes report.html. Its imports are lazy, since every command loads it."""

from pathlib import Path
from typing import TYPE_CHECKING

from tts_audit import Reporter
from tts_audit_report.exhibit_index import EXHIBITS_DIRECTORY, find_exhibit_files

if TYPE_CHECKING:
    from tts_audit import Audit
    from tts_audit.pipeline import DecidedAudit
    from tts_audit.results import Results

REPORT_TITLE = b"<title>Privacy audit: "
EXHIBIT_SECTION = b'<section id="exhibits">'


class HtmlReporter(Reporter):
    """One page that needs no other file. It has audio only if `report.recordings` asks for it."""

    file_name = "report.html"
    private_directory = EXHIBITS_DIRECTORY

    def annotate(self, results: "Results", audit: "DecidedAudit") -> None:
        from tts_audit_report.annotations import annotate_results

        annotate_results(results, audit)

    def write_private_files(self, audit: "DecidedAudit") -> None:
        from tts_audit_report.exhibit_files import replace_exhibits

        replace_exhibits(audit)

    def render(self, audit: "Audit") -> str:
        from tts_audit_report.html import render_report

        return render_report(audit.directory)

    def list_private_files(self, directory: Path) -> list[Path]:
        return find_exhibit_files(directory / EXHIBITS_DIRECTORY)

    def has_private_data(self, path: Path) -> bool:
        page = path.read_bytes()
        return REPORT_TITLE in page and EXHIBIT_SECTION in page
