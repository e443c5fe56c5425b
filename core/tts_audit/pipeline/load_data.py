"""Loads the clips of an audit, and runs the data checks on them."""

from tts_audit.api.errors import InputError
from tts_audit.config.schema import Config
from tts_audit.data.groups import (
    ClipGroups,
    assign_paired_records,
    filter_groups,
    scan_groups,
    transcribe_groups,
)
from tts_audit.pipeline.checks import DataCheck, create_checks
from tts_audit.runtime.store import Store


def load_groups(config: Config, store: Store, is_dry_run: bool) -> ClipGroups:
    """Return the clips of `config`. With `is_dry_run`, no model loads."""
    checks = create_checks(DataCheck, config, store, is_dry_run)
    groups = scan_groups(config, store)
    for check in checks:
        check.check_groups(groups)
    if groups.errors:
        raise InputError(groups.errors, "invalid_data")

    transcribe_groups(groups, config, store, is_dry_run)
    filter_groups(groups, config)
    for check in checks:
        check.prepare_groups(groups)
    views = (view for sweep in config.attacks for point in sweep for view in point.value.views)
    if any(view.query.needs_other for view in views):
        assign_paired_records(groups, config.seed)
    return groups
