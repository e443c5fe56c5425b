from .aliases import assign_aliases
from .files import escape_csv_formula, format_scores
from .output_directory import read_original_ids, replace_file
from .ownership import delete_paths
from .schema import (
    REMOVAL_NOTE,
    UNDEFENDED,
    Control,
    ModelResult,
    Result,
    Results,
    ScoreLine,
    Slice,
    Summary,
    filter_model_results,
    format_percent,
    list_verdicts,
    pluralize,
    supports_low_fpr,
)

__all__ = [
    "REMOVAL_NOTE",
    "UNDEFENDED",
    "Control",
    "ModelResult",
    "Result",
    "Results",
    "ScoreLine",
    "Slice",
    "Summary",
    "assign_aliases",
    "delete_paths",
    "escape_csv_formula",
    "filter_model_results",
    "format_percent",
    "format_scores",
    "list_verdicts",
    "pluralize",
    "read_original_ids",
    "replace_file",
    "supports_low_fpr",
]
