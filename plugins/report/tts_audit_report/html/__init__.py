"""The HTML report, built from the stored results alone."""

from pathlib import Path

import yaml

from tts_audit_report.exhibit_index import EXHIBITS_DIRECTORY, find_exhibit_files
from tts_audit_report.html import curves, defenses, exposure, scope, sweeps
from tts_audit_report.html.page import render_page
from tts_audit_report.html.terms import GLOSSARY, link_terms
from tts_audit_report.run import THREAT_LABELS, Run


def render_report(directory: Path) -> str:
    """Return the self-contained HTML report of the run in `directory`.

    The page embeds audio only if `directory` has exhibits.
    """
    run = Run.read(directory)
    exhibits = []
    if find_exhibit_files(directory / EXHIBITS_DIRECTORY):
        # Imported here because the audio libraries are slow to load.
        from tts_audit_report.html.exhibits import read_exhibits

        exhibits = read_exhibits(directory / EXHIBITS_DIRECTORY)
    config = run.results["provenance"]["config"]
    page = render_page(
        "report.html",
        **run.results,
        run=run,
        threat_labels=THREAT_LABELS,
        terms=GLOSSARY,
        kinds=scope.list_attack_kinds(run),
        curves=curves.build_figures(run),
        recordings=exposure.rank_recordings(run),
        speakers=exposure.rank_speakers(run),
        exhibits=exhibits,
        defenses=defenses.list_tradeoffs(run),
        tradeoff_figures=defenses.build_figures(run),
        sweeps=sweeps.build_figures(run),
        config=yaml.safe_dump(config, sort_keys=False, default_flow_style=None, allow_unicode=True),
    )
    return link_terms(page)
