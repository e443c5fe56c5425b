"""Finds the parts of a config that are valid alone, but incompatible with each other."""

import math
from collections.abc import Iterator
from itertools import permutations, product

from tts_audit.api.attack import Query
from tts_audit.api.defense import ServingDefense, TrainingDefense
from tts_audit.api.probe import WeightsProbe
from tts_audit.api.trainable import TrainableBackend
from tts_audit.config.attack import Attack
from tts_audit.config.schema import Config, Stack
from tts_audit.config.sweeps import MAX_COMBINATIONS


def find_mismatches(config: Config) -> Iterator[str]:
    """Yield a message for each incompatibility in `config`."""
    attacks = [point.value for sweep in config.attacks for point in sweep]
    stacks = [point.value for sweep in config.defenses for point in sweep]
    sweeps = attacks, [(), *stacks], config.base, config.finetune, config.target
    result_count = math.prod(max(len(sweep), 1) for sweep in sweeps)
    if result_count > MAX_COMBINATIONS:
        yield f"the sweeps give {result_count:,} results, over the limit of {MAX_COMBINATIONS}"
        return
    yield from _check_models(config, stacks)
    yield from _check_stacks(stacks)
    for attack in attacks:
        yield from _check_attack(config, attack)
    yield from _check_reference_support(config, attacks, stacks)
    yield from _check_language(config)


def _check_models(config: Config, stacks: list[Stack]) -> Iterator[str]:
    data = config.data
    training_defenses = [d for stack in stacks for d in stack if isinstance(d, TrainingDefense)]
    if data.auxiliary or training_defenses or not config.target:
        for base in (point.value for point in config.base):
            if not isinstance(base, TrainableBackend):
                yield f"base: the backend {base.name!r} can't be fine-tuned; choose one that can"
    if not (config.has_speech or config.has_weights):
        yield "target: some models give only speech and others only a loss; audit them apart"
    if config.gate and config.gate.ships == "endpoint" and not config.has_speech:
        yield "gate.ships: `endpoint` tests speech, and the target gives only a loss; remove it"
    if data.suspects and len(config.target) > 1:
        yield "target: a claim tests one model, since each further one raises the FPR"
    if data.auxiliary and not config.base:
        yield "data.auxiliary: needs `base`, the model to fine-tune the shadow from"
    if not config.base or data.suspects:
        for defense in training_defenses:
            yield f"defenses: {defense.name!r} fine-tunes again, so it needs `base` and members"


def _check_stacks(stacks: list[Stack]) -> Iterator[str]:
    for stack in stacks:
        if not stack:
            yield "defenses: a stack is empty; name a defense in it, or remove it"
        for first, second in permutations(stack, 2):
            if isinstance(first, TrainingDefense) and (reason := first.conflicts(second)):
                yield f"defenses: {reason}"


def _check_attack(config: Config, attack: Attack) -> Iterator[str]:
    data, scorer = config.data, attack.scorer
    are_bases_trainable = all(isinstance(point.value, TrainableBackend) for point in config.base)
    if attack.needs_shadow and not (data.corpus or data.auxiliary):
        yield (
            f"attacks: {attack.name or scorer.name!r} needs a shadow model; give `base` and "
            "`data.auxiliary`, or leave out its scorer"
        )
    if scorer.needs.base == "required" and not config.base:
        yield f"attacks: the scorer {scorer.name!r} needs `base`"
    if attack.shadows and not (config.base and are_bases_trainable):
        yield "attacks: `shadows` needs a `base` that can be fine-tuned"
    if attack.shadows and data.suspects:
        yield "attacks: `shadows` could favor a suspect for having few clips; remove it"
    yield from _check_probe(config, attack)
    if scorer.needs.repeats > 1 and any(backend.ignores_seeds for backend in config.audited):
        yield (
            f"attacks: the scorer {scorer.name!r} needs generations that vary with the seed, and "
            "this model ignores seeds; choose another scorer"
        )


def _check_probe(config: Config, attack: Attack) -> Iterator[str]:
    probe, backend_name = attack.probe, config.audited[0].name if config.audited else ""
    if attack.uses_generations and not config.has_speech:
        yield (
            f"attacks: the probe {probe.name!r} needs speech, and the target gives only a loss; "
            "leave `attacks` out, or choose a probe of the weights"
        )
    if not isinstance(probe, WeightsProbe):
        return
    are_trainable = all(isinstance(backend, TrainableBackend) for backend in config.audited)
    if not config.has_weights:
        yield (
            f"attacks: the probe {probe.name!r} needs a model's training loss, and the "
            f"backend {backend_name!r} gives none; leave `probe` out"
        )
    elif probe.needs_trainee and not are_trainable:
        yield (
            f"attacks: the probe {probe.name!r} needs a model that can be trained, and the "
            f"backend {backend_name!r} gives only its loss; choose another probe"
        )


def _check_reference_support(
    config: Config, attacks: list[Attack], stacks: list[Stack]
) -> Iterator[str]:
    components: list[tuple[str, Query | ServingDefense]] = [
        *(("attacks", view.query) for attack in attacks for view in attack.views),
        *(("defenses", d) for stack in stacks for d in stack if isinstance(d, ServingDefense)),
    ]
    for backend, (key, component) in product(config.backends, components):
        if component.needs_reference and backend.accepts != "reference":
            inputs = "a text and a voice's name" if backend.accepts == "voice" else "a text alone"
            yield (
                f"{key}: the {component.kind} {component.name!r} works on the reference clip, and "
                f"the backend {backend.name!r} takes {inputs}; remove that {component.kind}"
            )


def _check_language(config: Config) -> Iterator[str]:
    language = config.data.language
    for component in config.components:
        if component.languages and not component.supports_language(language):
            yield (
                f"data.language: the {component.kind} {component.name!r} handles "
                f"{', '.join(sorted(component.languages))} only, not {language!r}; choose another"
            )
