"""Estimates what a plan costs: generations, disk space and time."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from tts_audit.api.attack import Query, View
from tts_audit.api.audio import Audio
from tts_audit.api.backend import Backend, Request
from tts_audit.api.clips import Clip
from tts_audit.api.errors import Unusable
from tts_audit.api.probe import WeightsProbe
from tts_audit.pipeline.measure.losses import build_loss_request, call_gauge
from tts_audit.pipeline.plan import Plan
from tts_audit.runtime import model_cache
from tts_audit.runtime.process import compute_context
from tts_audit.toolkit.models import disable_downloads

AUDIO_BYTES_PER_SECOND = 48_000 * 2 * 1.5
"""For an incompressible generation at 48 kHz that is 1.5 times as long as its clip."""
ALIGNMENT_BYTES_PER_SECOND = 25 * 100 * 4
"""For as many layers as the paper's extractor has, at twice its frame rate."""
LOSS_BYTES_PER_SECOND, BYTES_PER_FILE, REPORT_BYTES = 2000, 8192, 2**22
EMBEDDING_BYTES = {"frames": 25 * 1024 * 8, "utterance": 256 * 8}
TIMED_CLIP_COUNT = 8
SLOW_CALL_SECONDS = 10


def count_generations(plan: Plan) -> Counter[str]:
    """Return the number of generations by the name of the role."""
    counts: Counter[str] = Counter()
    for item in plan.generation_items:
        counts[item.model.name] += len(item.repeats)
    return counts


def count_losses(plan: Plan) -> int:
    return sum(isinstance(item.source, WeightsProbe) for item in plan.work_items)


def estimate_disk_bytes(plan: Plan) -> float:
    """Return an upper bound on the size of the output directory, without checkpoints."""
    total = float(REPORT_BYTES)
    for _, _, clips, repeats in plan.generation_items:
        total += len(repeats) * (BYTES_PER_FILE + AUDIO_BYTES_PER_SECOND * clips[0].stats.seconds)
    for _, source, clips, repeats in plan.work_items:
        if isinstance(source, WeightsProbe):
            repeat_bytes = LOSS_BYTES_PER_SECOND * clips[0].stats.seconds
        elif not isinstance(source, View):
            continue
        elif source.aligner:
            repeat_bytes = ALIGNMENT_BYTES_PER_SECOND * clips[0].stats.seconds
        else:
            repeat_bytes = EMBEDDING_BYTES[source.extractor.gives]
        total += BYTES_PER_FILE + (len(repeats) + 1) * repeat_bytes
    return total


def estimate_seconds(plan: Plan) -> dict[str, float]:
    """Return the seconds for each kind of work, by timing each model on a few clips.

    It loads the models, and downloads nothing.
    """
    totals: dict[str, float] = defaultdict(float)
    with disable_downloads(), model_cache.model_cache_scope(), compute_context():
        for operation, seconds in _iter_estimates(plan):
            totals[operation] += seconds
    return totals


def _iter_estimates(plan: Plan) -> Iterator[tuple[str, float]]:
    all_clips = sorted(plan.groups.all_clips, key=lambda clip: clip.stats.seconds)
    median_clips = all_clips[len(all_clips) // 2 :][:TIMED_CLIP_COUNT]
    clips = tuple([clip for clip in median_clips if clip.record.text] or all_clips[:1])
    time_training_step, time_synthesis = cache(_time_training_step), cache(_time_synthesis)
    time_loss, time_extraction = cache(_time_loss), cache(_time_extraction)

    run_seconds: dict[object, float] = defaultdict(float)  # A sweep over the length is one run.
    for spec in plan.finetunes:
        recipe = spec.stop
        example_count = recipe.epochs * len(spec.clips)
        if recipe.steps is not None:
            example_count = recipe.steps * recipe.batch_size * recipe.accumulation
        run = spec.start, spec.clips, spec.recipe, spec.defenses
        seconds = example_count * time_training_step(spec.origin, clips)
        run_seconds[run] = max(run_seconds[run], seconds)
    yield from (("fine-tuning", seconds) for seconds in run_seconds.values())

    for role, source, _, _ in plan.work_items:
        if isinstance(source, WeightsProbe):
            yield "computing losses", time_loss(role.origin, source, clips)
    for role, query, _, repeats in plan.generation_items:
        if not role.origin.remote:
            yield "generating", len(repeats) * time_synthesis(role.origin, query, clips)
    for _, source, item_clips, repeats in plan.work_items:
        if isinstance(source, View):
            waveform_count = len(item_clips) * (len(repeats) + 0.5)  # Models share the original.
            yield "comparing", waveform_count * time_extraction(source, clips)


def _time_loss(backend: Backend, probe: WeightsProbe, clips: tuple[Clip, ...]) -> float:
    gauge = model_cache.get_or_load_model(probe, f"{id(backend)} {id(probe)}", backend)
    requests = [build_loss_request(clip, 0) for clip in clips]
    return _time_per_item(partial(call_gauge, gauge), requests)


def _time_synthesis(backend: Backend, query: Query, clips: tuple[Clip, ...]) -> float:
    requests = []
    for clip in clips:
        with suppress(Unusable):
            question = query.ask(clip.record, clip.record.audio(), np.random.default_rng(0))
            requests.append(Request(question.prompt.restrict_to(backend.accepts), [0, 1]))
    synthesizer = model_cache.get_or_load_model(backend, str(id(backend)))
    return _time_per_item(lambda batch: list(synthesizer.speak_many(batch)), requests) / 2


def _time_training_step(backend: Any, clips: tuple[Clip, ...]) -> float:
    from tts_audit.training.loop import Training

    model_cache.unload_model()
    records = [clip.record for clip in clips]
    training = Training(backend.load_for_training(), backend.recipe, records)
    indices = list(range(len(training.examples)))
    return _time_per_item(lambda batch: training.step([batch]), indices)


def _time_extraction(view: View, clips: tuple[Clip, ...]) -> float:
    import torch

    encode = model_cache.get_or_load_model(view.extractor, str(id(view.extractor)))

    def compare(audio: list[Audio]) -> None:
        with torch.inference_mode():
            features = encode(audio)
            if view.aligner:
                view.aligner.align(features[0], features)

    return _time_per_item(compare, [clip.record.audio() for clip in clips])


def _time_per_item(function: Callable[[list], object], items: list) -> float:
    """Return the seconds of `function` per item, after a warm-up that a slow model ends with."""
    start = time.perf_counter()
    function(items[:1])
    if (warmup_seconds := time.perf_counter() - start) > SLOW_CALL_SECONDS:
        return warmup_seconds
    start = time.perf_counter()
    function(items)
    return (time.perf_counter() - start) / max(len(items), 1)
