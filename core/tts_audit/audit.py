"""The stages of an audit, called in order."""

import logging
from collections.abc import Sequence

from tts_audit.config.loading import ConfigSource, load_config
from tts_audit.pipeline.decide import attach_unit_ids, decide_audit, run_checks
from tts_audit.pipeline.finetune import prepare_models
from tts_audit.pipeline.load_data import load_groups
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.measure.stage import run_work_items
from tts_audit.pipeline.plan import Plan, make_plan
from tts_audit.pipeline.plan.repeats import (
    count_required_repeats,
    get_repeat_limits,
    set_repeat_counts,
)
from tts_audit.pipeline.plan.sequential import (
    add_top_row_repeats,
    iter_interim_plans,
    select_screening_trials,
)
from tts_audit.pipeline.quality import measure_quality
from tts_audit.pipeline.score import score_trial
from tts_audit.pipeline.score.evidence import iter_mean_similarities
from tts_audit.pipeline.state import Checkpoints, DecidedAudit, ScoredAudit
from tts_audit.pipeline.write_results import Quality, write_output
from tts_audit.results.loader import Audit
from tts_audit.results.output_directory import lock_output_directory, open_store_readonly
from tts_audit.runtime.model_cache import model_cache_scope
from tts_audit.runtime.progress import progress_bar, show_progress
from tts_audit.runtime.random_state import preserve_random_state

logger = logging.getLogger(__name__)


@preserve_random_state()
def check(source: ConfigSource, settings: Sequence[str] = (), *, progress: bool = True) -> Plan:
    """Return the plan of the audit that the file or mapping `source` describes.

    It loads no model and sends nothing. `settings` and `progress` are as for `run`.
    """
    config = load_config(source, settings)
    with show_progress(progress):
        store = open_store_readonly(config.output)
        return make_plan(config, load_groups(config, store, is_dry_run=True))


@preserve_random_state()
def run(source: ConfigSource, settings: Sequence[str] = (), *, progress: bool = True) -> Audit:
    """Run or resume the audit that the file or mapping `source` describes, and return it.

    Each of `settings` overrides a key, as `--set` does: "target.checkpoint=model_2000.pt".
    `progress` turns the progress output on or off.
    """
    config = load_config(source, settings)
    with (
        lock_output_directory(config.output) as store,
        model_cache_scope(),
        show_progress(progress),
    ):
        start_time = store.get_time()
        plan = make_plan(config, load_groups(config, store, is_dry_run=False))
        with config.executor.start() as runner:
            session = Session(store, runner, config.seed, plan.groups)
            logger.info("Preparing the models")
            if plan.quality_sample:  # A download that fails must do so before any training.
                session.get_fingerprint(config.quality.transcriber)
            is_gate = config.gate is not None
            checkpoints = prepare_models(session, plan.work_items, config.audited, is_gate)
            for interim_plan in iter_interim_plans(plan):
                audit = _run_analysis(session, checkpoints, interim_plan)
                if (gate := audit.decision.gate) and gate.status == "fail":
                    break  # Only a failure stops early: a pass must account for every row.
        quality = _measure_qualities(audit)
        logger.info("Writing the results")
        return write_output(audit, quality, start_time)


def _run_analysis(session: Session, checkpoints: Checkpoints, plan: Plan) -> DecidedAudit:
    """Measure, score, check and decide the trials of `plan`."""
    run_work_items(session, plan.work_items)
    plan = _add_repeats_for_variance(session, plan)
    plan = _add_repeats_for_top_rows(session, checkpoints, plan)

    scores = {}
    with progress_bar("Scoring", len(plan.trials)) as advance:
        for trial in plan.trials:
            trial_scores = score_trial(session, checkpoints, trial)
            scores[trial] = attach_unit_ids(trial_scores, plan.groups.unit_ids)
            advance(1)
    audit = ScoredAudit(plan, session, checkpoints, scores)
    logger.info("Running the validity checks")
    return decide_audit(audit, run_checks(audit))


def _add_repeats_for_variance(session: Session, plan: Plan) -> Plan:
    """Return `plan` with more generations where they vary with the seed, and measure those."""
    repeat_counts = {}
    for trial, limit in get_repeat_limits(plan).items():
        required_count = count_required_repeats(iter_mean_similarities(session, trial))
        if required_count > trial.attack.repeats:
            repeat_counts[trial] = int(min(required_count, limit))
    if repeat_counts:
        logger.info("The generations vary with the seed, so each recording gets more")
        plan = set_repeat_counts(plan, repeat_counts)
        run_work_items(session, plan.work_items)
    return plan


def _add_repeats_for_top_rows(session: Session, checkpoints: Checkpoints, plan: Plan) -> Plan:
    """Return `plan` with any `extra_repeats` for the rows that score highest, and measure those."""
    ranked_rows = {}
    for variant, trial in select_screening_trials(plan).items():
        blind = score_trial(session, checkpoints, trial, is_blind=True)
        order = (-blind.sample.scores).argsort(kind="stable")
        ranked_rows[variant] = [blind.rows[index] for index in order]
    if ranked_rows:
        plan = add_top_row_repeats(plan, ranked_rows)
        run_work_items(session, plan.work_items)
    return plan


def _measure_qualities(audit: ScoredAudit) -> Quality:
    plan = audit.plan
    if not (sample := plan.quality_sample):
        return {}
    transcriber = plan.config.quality.transcriber
    return {
        variant: measure_quality(audit.session, variant.audited, sample, transcriber)
        for variant in plan.variants
    }
