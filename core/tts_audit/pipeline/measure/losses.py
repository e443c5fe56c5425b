"""Runs the probes of the weights."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tts_audit.api.clips import Clip
from tts_audit.api.errors import Unusable
from tts_audit.api.hashing import compute_digest, derive_seed
from tts_audit.api.losses import Arrays, LossModel, LossRequest, are_losses_finite
from tts_audit.api.probe import Gauge, WeightsProbe
from tts_audit.pipeline.measure.models import Model
from tts_audit.pipeline.measure.session import Session
from tts_audit.pipeline.measure.versions import register_version
from tts_audit.pipeline.work_items import WorkItem
from tts_audit.runtime import model_cache
from tts_audit.runtime.memory import retry_on_oom
from tts_audit.runtime.process import compute_context
from tts_audit.runtime.progress import progress_bar
from tts_audit.runtime.store import Entry, Store
from tts_audit.toolkit.batching import iter_batches

CLIPS_PER_TASK = 64
ARRAY_PREFIX = "part "
"""Separates the names of a probe's arrays from the entry's other keys."""


def compute_losses(session: Session, items: Sequence[WorkItem[Model]]) -> None:
    """Compute and cache the losses that `items` request, one model at a time."""
    groups = defaultdict(list)
    for item in items:
        if isinstance(item.source, WeightsProbe):
            groups[item.model, item.source].append(item)
    for (model, probe), group in groups.items():
        register_version(session.store, model.version)
        config, probe_hash = model.backend.to_config(), session.get_fingerprint(probe)
        instance_key = compute_digest(model.instance_key, config, probe_hash)
        # Batches of similar durations need the least padding, and don't depend on the labels.
        group.sort(key=lambda item: (item.clips[0].stats.seconds, item.clips[0].key))
        tasks = []
        for batch in iter_batches(group, lambda batch: len(batch) <= CLIPS_PER_TASK):
            clips = {session.get_measurement_key(item): item.clips[0] for item in batch}
            tasks.append(LossTask(session.store, model, probe, instance_key, session.seed, clips))
        with progress_bar(f"Computing losses ({model.name})", len(group)) as advance:
            for done_count in session.runner(tasks):
                advance(done_count)


@dataclass(frozen=True)
class LossTask:
    """Runs one probe on one model for some clips. It returns the number of clips."""

    store: Store
    model: Model
    probe: WeightsProbe
    instance_key: str
    seed: int
    clips: dict[str, Clip]
    """By measurement key."""

    @compute_context()
    def __call__(self) -> int:
        gauge = model_cache.get_or_load_model(self.probe, self.instance_key, self.model.backend)
        batch_size = gauge.batch_size if isinstance(gauge, LossModel) else 1
        for keys in iter_batches(self.clips, lambda keys: len(keys) <= batch_size):
            requests = [build_loss_request(self.clips[key], self.seed) for key in keys]
            outputs = retry_on_oom(partial(call_gauge, gauge), requests, "the loss")
            for key, output in zip(keys, outputs, strict=True):
                self.store.put("measurements", key, {"final": True, **_build_entry(output)})
        return len(self.clips)


def build_loss_request(clip: Clip, seed: int) -> LossRequest:
    """Return the request for `clip`. Every model and every transcript gets the same noise."""
    return LossRequest(clip.record, clip.record.audio(), derive_seed(seed, clip.stats.digest))


def call_gauge(gauge: Gauge, requests: Sequence[LossRequest]) -> Sequence[Arrays | Unusable]:
    """Return the losses of each of `requests`, or why `gauge` rejects it."""
    if isinstance(gauge, LossModel):
        return gauge.compute_losses(requests)
    outputs: list[Arrays | Unusable] = []
    for request in requests:
        try:
            outputs.append(gauge(*request))
        except Unusable as error:
            outputs.append(error)
    return outputs


def _build_entry(losses: Arrays | Unusable) -> Entry:
    if isinstance(losses, Unusable):
        return {"failures": [str(losses)]}
    arrays = {
        ARRAY_PREFIX + name: np.ravel(values).astype(np.float32) for name, values in losses.items()
    }
    if not are_losses_finite(arrays):
        return {"failures": ["not finite"]}
    return {"failures": [None], **arrays}
