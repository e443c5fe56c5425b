"""The provenance: what it takes to repeat an audit, and how much of it was cached."""

import platform
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from tts_audit.api.attack import View
from tts_audit.api.hashing import compute_digest
from tts_audit.api.probe import WeightsProbe
from tts_audit.api.registry import get_registry
from tts_audit.pipeline.state import ScoredAudit
from tts_audit.pipeline.write_results.resolved_config import dump_resolved_config
from tts_audit.training.finetune_jobs import FinetuneSpec

LIBRARIES = ("torch", "transformers", "numpy", "scipy", "scikit-learn", "numba", "av", "soxr")


def build_provenance(audit: ScoredAudit, start_time: float) -> dict[str, Any]:
    """Return the `provenance` entry. Work that was cached before `start_time` counts as reused."""
    versions = {"python": platform.python_version()}
    for package in (*sorted(set(get_registry().packages.values())), *LIBRARIES):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    data = {
        name: {"clips": len(clips), "hash": compute_digest(sorted(clip.key for clip in clips))}
        for name, clips in audit.plan.groups.clips.items()
    }
    return {
        "config": dump_resolved_config(audit.plan.config),
        "versions": versions,
        "models": _describe_models(audit),
        "data": data,
        "reuse": _describe_reuse(audit, start_time),
        "platform": platform.platform(terse=True),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }


def _describe_models(audit: ScoredAudit) -> list[dict[str, Any]]:
    plan, session = audit.plan, audit.session
    entries = []
    for role, model in session.models.items():
        facts, directory = model.backend.describe(), None
        if isinstance(role.source, FinetuneSpec):
            checkpoint = audit.checkpoints[role.source]
            facts = facts | checkpoint.facts
            directory = str(checkpoint.directory.relative_to(plan.config.output))
        entries.append((role.name, model.backend, directory, facts))
    sources = dict.fromkeys(item.source for item in plan.work_items)
    extractors = dict.fromkeys(view.extractor for view in sources if isinstance(view, View))
    return [
        {
            "role": name,
            "backend": component.name,
            "hash": session.get_fingerprint(component),
            "checkpoint": directory,
            "facts": facts,
        }
        for name, component, directory, facts in [
            *entries,
            *(("extractor", extractor, None, {}) for extractor in extractors),
        ]
    ]


def _describe_reuse(audit: ScoredAudit, start_time: float) -> str:
    plan, session = audit.plan, audit.session
    generation_keys = {
        session.get_generation_key(item, repeat)
        for item in map(session.resolve, plan.generation_items)
        for repeat in item.repeats
    }
    loss_items = (item for item in plan.work_items if isinstance(item.source, WeightsProbe))
    loss_keys = {session.get_measurement_key(session.resolve(item)) for item in loss_items}
    finetune_keys = {checkpoint.directory.name for checkpoint in audit.checkpoints.values()}

    counts, reused_mtimes = [], []
    for kind, noun, keys in [
        ("generations", "generations", generation_keys),
        ("measurements", "losses", loss_keys),
        ("tunings", "fine-tunes", finetune_keys),
    ]:
        mtimes = (session.store.get_mtime(kind, key) for key in keys)
        earlier = [mtime for mtime in mtimes if mtime and mtime < start_time]
        reused_mtimes += earlier
        if keys:
            counts.append(f"{len(earlier):,} of {len(keys):,} {noun}")

    text = "Reused " + " and ".join(filter(None, [", ".join(counts[:-1]), counts[-1]]))
    if reused_mtimes:
        oldest = datetime.fromtimestamp(min(reused_mtimes), UTC)
        text += f", the oldest from {oldest:%Y-%m-%d %H:%M} UTC"
    for model in session.models.values():
        if model.version.replaces_cache and not model.defenses:
            text += f". The {model.name} did not reproduce its cached generations"
            text += ", so it was queried again"
            if hasattr(model.backend, "model_version") and not model.backend.has_declared_version:
                text += ". To reuse those of a nondeterministic model, set `model_version`"
    return f"{text}."
