"""The contract of a backend: synthesis, limits, losses, training and adapters."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from tts_audit.api.adaptable import AdaptableBackend
from tts_audit.api.audio import Audio
from tts_audit.api.backend import Backend, Failure, Limits, Prompt, Request, Synthesizer
from tts_audit.api.errors import Unusable
from tts_audit.api.losses import LossModel, LossRequest
from tts_audit.api.trainable import Lora, Recipe, TrainableBackend, Trainee
from tts_audit.data.audio_stats import find_waveform_error
from tts_audit.testing.fixtures import WAVEFORM_DESCRIPTION, ContractContext, is_waveform
from tts_audit.toolkit.batching import iter_batches

SEEDS = (0, 1, 2**31 - 1)


def check_backend_contract(backend: Backend, context: ContractContext) -> Iterator[str]:
    if backend.can_synthesize:
        with closing(backend.load()) as model:
            yield from _check_synthesis(backend, model, context)
            prompt = context.build_prompts(backend.accepts)[0]
            yield from _check_limits(backend.limits, model, prompt)
    if isinstance(backend, TrainableBackend):
        yield from _check_training(backend, context)
    elif backend.can_compute_losses:
        with closing(backend.load_loss_model()) as loss_model:
            yield from _check_losses(loss_model, context)
    if isinstance(backend, AdaptableBackend):
        yield from _check_adapters(backend, context)


def _check_synthesis(
    backend: Backend, model: Synthesizer, context: ContractContext
) -> Iterator[str]:
    prompts = context.build_prompts(backend.accepts)[:2]
    outputs = [list(model.speak(prompt, SEEDS)) for prompt in prompts]
    generations = [generation for output in outputs for generation in output]
    if any(len(output) != len(SEEDS) for output in outputs):
        yield "`speak` must give one generation for each seed"
        return
    if not all(
        isinstance(generation, Failure) or is_waveform(generation) for generation in generations
    ):
        yield f"a generation must be a `Failure`, or {WAVEFORM_DESCRIPTION}"
        return
    if all(
        isinstance(generation, Failure) or find_waveform_error(generation)
        for generation in generations
    ):
        yield "every generation failed or was silent; pass `records` that this model can speak"
        return
    if not context.is_close(prompts, context.build_prompts(backend.accepts)[:2]):
        yield "`speak` must not write into the reference"
        prompts = context.build_prompts(backend.accepts)[:2]
    if context.is_close(*outputs):
        yield "other prompts must give other generations"

    requests = [Request(prompts[1], SEEDS[1:]), Request(prompts[0], SEEDS)]
    batched = [list(output) for output in model.speak_many(requests)]
    if [len(output) for output in batched] != [len(request.seeds) for request in requests]:
        yield "`speak_many` must answer every request, in order, with one generation per seed"
    is_seed_invariant = all(context.is_close(output[1:], output[:-1]) for output in outputs)
    if backend.ignores_seeds and not is_seed_invariant:
        yield "every seed must give the same generation (or `ignores_seeds` must be False)"
    if not backend.seeded:
        return
    if is_seed_invariant and not (context.deterministic or backend.ignores_seeds):
        yield "other seeds must give other generations (or `ignores_seeds` must be True)"
    if not context.is_close(outputs[0], list(model.speak(prompts[0], SEEDS))):
        yield "the same seed must give the same generation (or `seeded` must be False)"
    elif not context.is_close(outputs[0][-1:], list(model.speak(prompts[0], SEEDS[-1:]))):
        yield "a generation must depend on its own seed alone, never on the others in the call"
    elif not context.is_close([outputs[1][1:], outputs[0]], batched):
        yield "`speak_many` must give the same generations as `speak`"


def _check_limits(limits: Limits, model: Synthesizer, prompt: Prompt) -> Iterator[str]:
    """Yield a violation if a prompt at one of `limits` raises. It may return a `Failure`."""
    clip, boundary_prompts = prompt.reference, {}
    for name, seconds, round_inward in [
        ("shortest", limits.shortest, math.ceil),
        ("longest", limits.longest, math.floor),
    ]:
        if 0 < seconds < math.inf and clip.seconds:
            samples = np.resize(clip.samples, round_inward(seconds * clip.rate))
            boundary_prompts[name] = replace(prompt, reference=Audio(samples, clip.rate))
    if limits.characters < math.inf:
        length = int(limits.characters)
        boundary_prompts["characters"] = replace(prompt, text=(f"{prompt.text} " * length)[:length])
    for name, boundary_prompt in boundary_prompts.items():
        try:
            model.speak(boundary_prompt, SEEDS[:1])
        except Exception as error:
            if name == "characters" and isinstance(error, Unusable):
                # The character limit approximates a token limit, which a text can still exceed.
                continue
            yield f"`limits.{name}` must hold, but a prompt at that limit raised {error!r}"


def _check_losses(model: LossModel, context: ContractContext) -> Iterator[str]:
    def compute_losses(requests: list[LossRequest]) -> list[list[np.ndarray]]:
        batches = iter_batches(requests, lambda batch: len(batch) <= model.batch_size)
        outputs = (output for batch in batches for output in model.compute_losses(batch))
        return [[] if isinstance(output, Unusable) else [*output.values()] for output in outputs]

    requests = [
        LossRequest(record, record.audio(), seed) for seed, record in enumerate(context.records)
    ]
    losses = compute_losses(requests)
    if len(losses) != len(requests) or not all(losses):
        yield "`compute_losses` must give a loss for each request; pass `records` that it accepts"
    elif not all(np.isfinite(part).all() for parts in losses for part in parts):
        yield "the losses must be finite"
    elif context.is_close(losses[0], losses[1]):
        yield "other clips must give other losses"
    elif not context.is_close(losses, [compute_losses([request])[0] for request in requests]):
        yield "a loss must depend on its own request and seed alone; check the padding"


def _check_training(backend: TrainableBackend, context: ContractContext) -> Iterator[str]:
    from tts_audit.training.loop import Training

    trainee = backend.load_for_training()
    loss_before = _compute_validation_loss(trainee, context)
    if not context.is_close(loss_before, _compute_validation_loss(trainee, context)):
        yield "the loss must take its randomness from the global generators, which the loop seeds"
        return
    list(Training(trainee, Recipe(steps=2, learning_rate=1e-3), context.records).run())
    loss_after = _compute_validation_loss(trainee, context)
    if loss_after == loss_before:
        yield "training must change the loss; check `parameter_groups`"
        return
    with tempfile.TemporaryDirectory() as directory:
        trainee.save(Path(directory))
        tuned = backend.tuned(Path(directory))
        if tuned.fingerprint() == backend.fingerprint():
            yield "`tuned` must have another fingerprint, or it is served the base's generations"
        reloaded = _compute_validation_loss(tuned.load_for_training(), context)
        if abs(reloaded - loss_after) > abs(loss_after - loss_before) / 100:
            yield "`tuned` must load the weights that `save` wrote"
        with closing(tuned.load()) as model:
            model.speak(context.build_prompts(backend.accepts)[0], SEEDS[:1])


def _check_adapters(backend: AdaptableBackend, context: ContractContext) -> Iterator[str]:
    from tts_audit.training.loop import Training

    def synthesize(model: Backend) -> list:
        with closing(model.load()) as loaded:
            return list(loaded.speak(context.build_prompts(model.accepts)[0], SEEDS))

    base = backend.unadapted
    trainee = base.load_for_training()
    loss_before = _compute_validation_loss(trainee, context)
    recipe = Recipe(steps=2, learning_rate=1e-2, lora=Lora(rank=2))
    training = Training(trainee, recipe, context.records)
    list(training.run())
    loss_after = _compute_validation_loss(trainee, context)
    if not training.adapter or loss_after == loss_before:
        yield "LoRA must change the loss; check `lora_layers`"
        return
    with tempfile.TemporaryDirectory() as directory:
        training.adapter.save(Path(directory), base)
        adapted = base.model_copy(update={"adapter": Path(directory)})
        if adapted.fingerprint() == base.fingerprint():
            yield "an adapter must change the fingerprint; extend `base_fingerprint` instead"
        merged = adapted.load_for_training()
        if (
            abs(_compute_validation_loss(merged, context) - loss_after)
            > abs(loss_after - loss_before) / 100
        ):
            yield "`load_for_training` must pass its module to `merge_adapter`"
        if replace(context, tolerance=0).is_close(synthesize(base), synthesize(adapted)):
            yield "`load` must pass its network to `merge_adapter`"
        merged.save(Path(directory))
        if getattr(adapted.tuned(Path(directory)), "adapter", None):
            yield "`tuned` must drop the adapter, which the saved weights already hold"


def _compute_validation_loss(trainee: Trainee, context: ContractContext) -> np.float64:
    import torch

    from tts_audit.training.loop import seed_everything

    trainee.module.eval()
    seed_everything(0)
    with torch.no_grad():
        example = trainee.example(context.records[0], context.load_clips()[0])
        return np.float64(trainee.example_loss(example).item())
