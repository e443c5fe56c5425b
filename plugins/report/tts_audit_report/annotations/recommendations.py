"""Recommends a model to ship, or what to do about a leak."""

from collections.abc import Iterator
from pathlib import Path

from tts_audit import TrainableBackend
from tts_audit.pipeline import Plan
from tts_audit.results import (
    REMOVAL_NOTE,
    UNDEFENDED,
    ModelResult,
    Results,
    filter_model_results,
    format_percent,
)
from tts_audit.training import FinetuneSpec

SUGGESTED_DEFENSES = {
    "early-stopping": "{name: early-stopping}",
    "dpsgd": "{name: dpsgd, epsilon: 8}",
}
"""By name: the entry for a config's `defenses`."""


def select_model(models: list[ModelResult]) -> str | None:
    """Return the name of the model with the lowest WER, among each defense's last checkpoint."""
    if all("steps" in model["training"] for model in models):
        models = sorted(models, key=lambda model: model["training"]["steps"])
    last_by_defense = {model["defense"]: model for model in models}

    def get_cost(model: ModelResult) -> tuple:
        quality = model["quality"] or {}
        similarity = quality.get("speaker_similarity", 0)
        return quality.get("wer", 0), -similarity, model["defense"] != UNDEFENDED

    return min(last_by_defense.values(), key=get_cost)["name"] if models else None


def list_next_steps(plan: Plan, results: Results) -> list[str]:
    """Return the next steps after the audit with `results`, which must not be a claim."""
    gate = results["gate"]
    models = results["models"]
    verdict = results["summary"]["verdict"]
    has_unaudited_weights = any(point.warnings for point in plan.config.target)
    if gate and gate["status"] == "pass" and len(models) == 1 and not has_unaudited_weights:
        return ["The model may ship under this gate. Run the same audit on each new checkpoint."]
    if gate and (choice := gate.get("choice")):
        return list(_describe_choice(plan, choice, models))
    if verdict == "no leak found":
        return ["Set a `gate` to hold each new checkpoint to a limit."]
    if verdict == "inconclusive":
        return ["Add speakers and recordings to both groups, to narrow the intervals."]

    steps = list(_compare_models(results)) if len(models) > 1 else []
    if undecided := [model["name"] for model in models if model["gate"] == "inconclusive"]:
        steps.append(f"More clips in both groups may show that {undecided[-1]!r} passes the gate.")
    command = f"`tts-audit exposed {_format_output_path(plan)}`"
    exposure_step = f"{command} lists the most exposed recordings. {REMOVAL_NOTE}"
    return [*steps, *_suggest_mitigations(plan), exposure_step]


def _describe_choice(plan: Plan, choice: str, models: list[ModelResult]) -> Iterator[str]:
    [chosen] = [model for model in models if model["name"] == choice]
    if len({model["defense"] for model in models if model["gate"] == "pass"}) > 1:
        reason = "Of the models that pass the gate, it costs least in quality"
        if not chosen["quality"]:
            reason = "It is one of several that pass the gate, and their quality was not measured"
    elif sum(model["defense"] == chosen["defense"] for model in models) > 1:
        reason = "It is the last checkpoint that passes the gate"
    else:
        reason = "It alone passes the gate"
    quality = chosen["quality"]
    cost = f", with a WER of {format_percent(quality['wer'])}" if quality else ""
    yield f"Choose {choice!r}. {reason}{cost}."
    [variant] = [variant for variant in plan.variants if variant.name == choice]
    if names := [defense.name for defense in variant.audited.defenses]:
        yield f"It passes only behind {' and '.join(names)}, so apply that to every query."
    if plan.kind == "experiment":
        yield "Train your own model in that way, after `tts-audit holdout`, and gate it."
    elif _is_trainable(plan):
        yield f"`tts-audit export {_format_output_path(plan)} --output DIRECTORY` writes it out."


def _compare_models(results: Results) -> Iterator[str]:
    max_aucs = {}
    for model in results["models"]:
        model_results = filter_model_results(model, results["results"])
        if reason := next((reason for result in model_results for reason in result["void"]), None):
            yield f"{model['name']!r} can't be compared with the others. {reason}"
        elif all(result["auc"] is not None for result in model_results):
            max_aucs[model["name"]] = max(result["auc"] or 0 for result in model_results)
    if len(max_aucs) < 2:
        return
    best = min(max_aucs, key=max_aucs.__getitem__)
    comparison = (
        f"Of those compared, {best!r} leaks least: its strongest attack has an AUC of "
        f"{max_aucs[best]:.2f}, against {max(max_aucs.values()):.2f} for the worst."
    )
    if results["gate"]:
        yield f"No model was shown to pass the gate. {comparison}"
    else:
        yield f"{comparison} Set a `gate` to learn whether that is low enough."


def _suggest_mitigations(plan: Plan) -> Iterator[str]:
    config = plan.config
    if config.target and config.has_weights and hasattr(config.audited[0], "checkpoint"):
        yield "Audit earlier checkpoints, with `checkpoint: [first, second]` in `target`."
    if not _is_trainable(plan):
        yield "Train the model for fewer steps or with differential privacy, and audit it again."
        return
    if not config.target:
        sources = (variant.audited.source for variant in plan.variants)
        recipes = [source.stop for source in sources if isinstance(source, FinetuneSpec)]
        unit = "epochs" if recipes[0].steps is None else "steps"
        length = min(getattr(recipe, unit) or 1 for recipe in recipes)
        if shorter := sorted({length // 8, length // 4, length // 2} - {0}):
            yield f"Train for less, with `{unit}: {shorter}` in `finetune`."
    tried = {defense.name for variant in plan.variants for defense in variant.stack.value}
    if untried := [entry for name, entry in SUGGESTED_DEFENSES.items() if name not in tried]:
        hint = " They train again, so give `base` and your own `finetune`." if config.target else ""
        yield f"Try defenses, with `defenses: [{', '.join(untried)}]`.{hint}"


def _is_trainable(plan: Plan) -> bool:
    return all(isinstance(backend, TrainableBackend) for backend in plan.config.audited)


def _format_output_path(plan: Plan) -> str:
    """Return the output directory as a relative path, since the report is shared."""
    output = plan.config.output
    return str(output.relative_to(Path.cwd())) if output.is_relative_to(Path.cwd()) else "RUN"
