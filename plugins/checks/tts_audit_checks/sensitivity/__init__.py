"""Checks that the audit could have seen a leak."""

from collections.abc import Iterator
from functools import cache, partial

from tts_audit import Audio, CheckResults, Clip, Query, ScoredLosses, TrialCheck, ValidityIssue
from tts_audit.data import GROUP_NAMES
from tts_audit.pipeline import Role, ScoredAudit, Trial
from tts_audit.runtime import compute_context
from tts_audit_checks.sensitivity.groups import Group, group_clips, sample_clips
from tts_audit_checks.sensitivity.reproduction import (
    check_constant_output,
    check_nonmember_reproduction,
    check_resynthesis,
    check_waveform_echo,
)
from tts_audit_checks.sensitivity.same_model import check_same_losses, check_same_model
from tts_audit_checks.sensitivity.text_checks import (
    check_text_conditioning,
    check_transcripts,
    find_low_correlation_groups,
)
from tts_audit_checks.sensitivity.text_conditioning import (
    PairwiseResult,
    compare_loss_pairs,
    compare_speech_pairs,
)


class SensitivityCheck(TrialCheck):
    """Finds a broken model, a copy of the base, or transcripts that belong to other clips."""

    tests_sensitivity = True

    @compute_context()
    def check_audit(self, audit: ScoredAudit) -> CheckResults:
        checker = _Checker(audit)
        return CheckResults({trial: checker.find_issues(trial) for trial in audit.scores})

    def check_losses(self, losses: ScoredLosses) -> CheckResults:
        return CheckResults({losses: list(filter(None, [check_same_losses(losses)]))})


class _Checker:
    """Runs the checks on the trials of `audit`, and shares their samples between trials."""

    def __init__(self, audit: ScoredAudit) -> None:
        self.session, self.plan = audit.session, audit.plan
        self._get_generations = cache(self._load_generations)
        self._get_speech_result = cache(self._test_speech)
        self._get_loss_result = cache(self._test_loss)
        groups = group_clips(self.plan.cohorts.audited.records)
        self._low_correlation_groups = find_low_correlation_groups(groups)

    def find_issues(self, trial: Trial) -> list[ValidityIssue]:
        # A broken model fails several sensitivity checks, and the first names the cause.
        issues = list(self._check_transcripts(trial))
        issues.append(next(filter(None, self._check_model(trial)), None))
        return list(filter(None, issues))

    def _check_transcripts(self, trial: Trial) -> Iterator[ValidityIssue | None]:
        for name, clips in group_clips(trial.audited.rows).items():
            if name in self._low_correlation_groups:
                yield check_transcripts(name, self._test_text_conditioning(trial, clips))

    def _check_model(self, trial: Trial) -> Iterator[ValidityIssue | None]:
        """Lazily run each check on the audited model."""
        session = self.session
        role = trial.audited.role
        groups = group_clips(trial.audited.rows)
        if trial.attack.uses_generations:
            query = trial.attack.query
            by_group = {name: self._get_generations(role, query, groups[name]) for name in groups}
            generations = {clip: audio for own in by_group.values() for clip, audio in own.items()}
            if not generations:  # The failure counts name the cause.
                return
            nonmember_generations = by_group.get(GROUP_NAMES[False], {})
            yield check_constant_output(role.name, generations)
            yield check_waveform_echo(session, trial, nonmember_generations)
            yield check_resynthesis(session, trial, nonmember_generations)
            yield check_nonmember_reproduction(session, trial, nonmember_generations)
        run_test = partial(self._test_text_conditioning, trial)
        yield check_text_conditioning(role.name, groups, run_test)
        for other in trial.list_other_roles():
            if other is not trial.variant.shadow:
                yield check_same_model(session, trial, other)

    def _test_text_conditioning(self, trial: Trial, clips: Group) -> PairwiseResult:
        """Return the result on `clips`. A loss attack first tries other trials' generations."""
        role, attack = trial.audited.role, trial.attack
        if attack.uses_generations:
            return self._get_speech_result(role, attack.query, clips)
        for other in self.plan.trials:
            if other.attack.uses_generations and other.audited.role is role:
                result = self._get_speech_result(role, other.attack.query, clips)
                if result.passes:
                    return result
        return self._get_loss_result(trial, clips)

    def _test_speech(self, role: Role, query: Query, clips: Group) -> PairwiseResult:
        return compare_speech_pairs(self.session, query, self._get_generations(role, query, clips))

    def _test_loss(self, trial: Trial, clips: Group) -> PairwiseResult:
        return compare_loss_pairs(self.session, trial, sample_clips(clips, self.session.seed))

    def _load_generations(self, role: Role, query: Query, clips: Group) -> dict[Clip, Audio]:
        """Return the first generation of a sample of `clips`, where it succeeded."""
        selected = sample_clips(clips, self.session.seed)
        generations = {clip: self.session.load_generation(role, query, clip) for clip in selected}
        return {clip: audio for clip, audio in generations.items() if isinstance(audio, Audio)}
