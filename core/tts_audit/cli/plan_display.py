"""Prints a plan and its cost."""

from collections import Counter

from tts_audit.api.errors import AuditError
from tts_audit.cli.display import format_size, print_line, print_table
from tts_audit.config.attack import get_component_names
from tts_audit.data.cohort import to_labeled_scores
from tts_audit.pipeline import cost
from tts_audit.pipeline.plan import Plan
from tts_audit.pipeline.plan.repeats import get_repeat_limits
from tts_audit.pipeline.plan.sequential import (
    build_worst_case_plan,
    count_extra_repeats,
    select_screening_trials,
)
from tts_audit.pipeline.plan.trials import Trial
from tts_audit.results.schema import pluralize
from tts_audit.runtime.progress import format_duration
from tts_audit.statistics.hypothesis_tests import select_design
from tts_audit.statistics.power import describe_power_limits

KIND_DESCRIPTIONS = {
    "experiment": "This is an experiment: the audit splits the corpus and fine-tunes by itself.",
    "labelled": "This is a labelled audit: it is known which recordings were trained on.",
    "claim": "This is a claim: the audit tests whether the suspects were trained on.",
}
UPLOADS_AUDIO = "Every clip is uploaded to the endpoint, the non-members too."
SENDS_TEXT = "The endpoint is sent every transcript, the non-members' too, and no audio."


def print_plan(plan: Plan, estimates_time: bool) -> None:
    """Print the trials, cost and warnings of `plan`. With `estimates_time`, it loads the models."""
    print_line(f"The config is valid. {KIND_DESCRIPTIONS[plan.kind]}", "bold")
    power_notes = _print_trials(plan)
    worst_case = build_worst_case_plan(plan)
    generation_counts = cost.count_generations(worst_case)
    _print_cost(worst_case, generation_counts, bool(get_repeat_limits(plan)))

    notes = [*plan.groups.notes, *plan.cohorts.notes, *power_notes]
    if services := [backend for backend in plan.config.backends if backend.remote]:
        uploads_audio = any(backend.accepts == "reference" for backend in services)
        notes.insert(0, UPLOADS_AUDIO if uploads_audio else SENDS_TEXT)
    audited_names = {variant.audited.name for variant in plan.variants}
    query_count = sum(generation_counts[name] for name in audited_names)
    if query_count >= (budget := min(backend.query_budget for backend in plan.config.audited)):
        notes.append(
            f"The target is to be queried {query_count:,} times, and a run stops at {budget:,}. "
            "Raise its cap, lower `repeats`, or run again to go on from there."
        )
    notes += [f"The {entry['level']} level is skipped. {entry['reason']}" for entry in plan.skipped]
    notes += [warning for point in plan.config.target for warning in point.warnings]
    for note in dict.fromkeys(notes):
        print_line(note, "yellow")
    if estimates_time and not all(backend.remote for backend in plan.config.audited):
        print_line(_describe_time(worst_case))


def _print_trials(plan: Plan) -> list[str]:
    """Print a table of the trials, and return notes on what their sizes can't show."""
    is_claim, rows, notes = plan.kind == "claim", [], []
    repeat_limits = get_repeat_limits(plan)
    for trial in plan.trials:
        sample = to_labeled_scores(trial.audited.rows, None, trial.attack.level == "speaker", 0)
        sizes = sample.effective_sizes
        min_p_value = select_design(sample).smallest_p if is_claim else 1 / (sizes[1] + 1)
        chain = _describe_chain(trial, repeat_limits.get(trial))
        labels = [trial.name, trial.variant.defense, trial.attack.level, chain]
        rows.append([*labels, *sizes, f"{min_p_value:.2g}"])
        notes += describe_power_limits(sample, is_claim)
    groups = ["Suspects" if is_claim else "Members", "Non-members"]
    print_table(["Attack", "Defense", "Level", "Chain", *groups, "Smallest p-value"], rows)
    return notes


def _print_cost(plan: Plan, generation_counts: Counter[str], is_adaptive: bool) -> None:
    for spec in plan.finetunes:
        steps = spec.stop.steps
        length = pluralize(spec.stop.epochs, "epoch") if steps is None else pluralize(steps, "step")
        print_line(f"Training the {spec.role}: {len(spec.clips):,} records, {length}")

    line = f"Generations: {generation_counts.total():,}"
    # Variants that share a base may select the same top rows.
    if is_adaptive or len(select_screening_trials(plan)) > 1:
        line += " at most"
    if generation_counts:
        line += f" ({', '.join(f'{role} {count:,}' for role, count in generation_counts.items())})"
    print_line(line)
    if loss_count := cost.count_losses(plan):
        print_line(f"Losses: {loss_count:,}")
    checkpoints = f", plus {pluralize(len(plan.finetunes), 'checkpoint')}" if plan.finetunes else ""
    size = format_size(cost.estimate_disk_bytes(plan))
    print_line(f"Disk: up to {size}{checkpoints}, in {plan.config.output}")


def _describe_time(plan: Plan) -> str:
    try:
        seconds = cost.estimate_seconds(plan)
    except AuditError as error:
        if error.code not in ("not_downloaded", "out_of_memory"):
            raise  # The run would fail in the same way.
        return f"The time could not be estimated. {error}"
    except Exception as error:  # A run retries in smaller batches, and skips a bad prompt.
        return f"The time could not be estimated. It raised {type(error).__name__}."
    parts = ", ".join(f"{operation} {format_duration(seconds[operation])}" for operation in seconds)
    total = format_duration(sum(seconds.values()))
    return f"Time on this machine, from a short trial: roughly {total} ({parts})"


def _describe_chain(trial: Trial, repeat_limit: int | None) -> str:
    attack = trial.attack
    probes = [attack.probe.name] if attack.uses_generations and attack.threat == "weights" else []
    chain = ", ".join([*probes, *get_component_names(trial.primary_source), attack.scorer.name])
    if attack.uses_generations:
        chain += f"; {pluralize(trial.audited_usage.repeat_count, 'repeat')}"
    if repeat_limit:
        chain += f", or up to {repeat_limit}"
    if extra_count := count_extra_repeats(trial):
        chain += f", and {extra_count} more for a fifth"
    return chain
