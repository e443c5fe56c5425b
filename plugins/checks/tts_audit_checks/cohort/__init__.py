"""Checks for a claim with too few suspect speakers for the controls, against a cohort."""

from collections.abc import Sequence

from tts_audit import CheckResults, DataCheck, TrialCheck
from tts_audit.data import ClipGroups, to_labeled_scores
from tts_audit.pipeline import Plan, ScoredAudit, Trial, make_plan
from tts_audit_checks.cohort.channel_normalization import normalize_channels
from tts_audit_checks.cohort.outliers import drop_other_sources, find_outlier_issues
from tts_audit_checks.controls.evaluation import find_comparable_rows


class CohortPreparation(DataCheck):
    """Gives the suspects and the cohort one channel, and drops the speakers of other sources."""

    def prepare_groups(self, groups: ClipGroups) -> None:
        if "suspects" not in groups.clips or not self.config.controls:
            return
        normalize_channels(groups, self.store, self.is_dry_run)
        if not self.is_dry_run and select_cohort_trials(plan := make_plan(self.config, groups)):
            drop_other_sources(plan, self.store)


class CohortOutlierCheck(TrialCheck):
    """Finds a suspect speaker who is an outlier of the cohort, whatever the model is."""

    def check_audit(self, audit: ScoredAudit) -> CheckResults:
        trials = select_cohort_trials(audit.plan)
        issues = find_outlier_issues(audit.plan, audit.session.store) if trials else []
        return CheckResults(dict.fromkeys(trials, issues))


def select_cohort_trials(plan: Plan) -> Sequence[Trial]:
    """Return the trials of `plan` that rank a few suspect speakers in a cohort."""
    if plan.kind != "claim" or not plan.config.controls:
        return []

    def has_comparable_rows(trial: Trial) -> bool:
        sample = to_labeled_scores(trial.audited.rows, None, trial.attack.level == "speaker", 0)
        return find_comparable_rows(sample, is_claim=True) is not None

    return [trial for trial in plan.trials if not has_comparable_rows(trial)]
