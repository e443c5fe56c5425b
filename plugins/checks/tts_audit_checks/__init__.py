"""The validity checks: sensitivity, controls, cohorts and drift."""

from tts_audit import hookimpl

hooks_version = 1


@hookimpl
def register_checks() -> list[type]:
    from tts_audit_checks.cohort import CohortOutlierCheck, CohortPreparation
    from tts_audit_checks.controls import ControlsCheck
    from tts_audit_checks.drift import ReplayCheck
    from tts_audit_checks.sensitivity import SensitivityCheck

    return [CohortPreparation, ReplayCheck, SensitivityCheck, CohortOutlierCheck, ControlsCheck]
