"""Runs fine-tunes as resumable tasks, and caches their checkpoints in the store."""

import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from tts_audit.api.adaptable import AdaptableBackend
from tts_audit.api.backend import Backend
from tts_audit.api.clips import Clip
from tts_audit.api.component import Operational
from tts_audit.api.defense import TrainingDefense
from tts_audit.api.errors import AuditError
from tts_audit.api.executor import Runner
from tts_audit.api.hashing import compute_digest, content_hash, derive_seed
from tts_audit.api.trainable import Recipe, TrainableBackend
from tts_audit.runtime import model_cache
from tts_audit.runtime.process import compute_context, limit_threads_for
from tts_audit.runtime.progress import progress_bar
from tts_audit.runtime.store import Store, make_private_directory
from tts_audit.toolkit.adapters import merge_adapter

if TYPE_CHECKING:
    from tts_audit.training.loop import Training

MIN_SAVE_INTERVAL_SECONDS = 15.0
SAVE_INTERVAL_FACTOR = 50
"""The minimum ratio of the interval between saves of the training state to a save's duration."""


@dataclass(frozen=True)
class FinetuneSpec:
    """The specification of a fine-tune: its start model, clips, recipe and defenses."""

    role: str = field(compare=False)
    start: "TrainableBackend | FinetuneSpec"
    clips: tuple[Clip, ...]
    recipe: Recipe
    stop: Recipe
    """The length at which the checkpoint is saved. A sweep over the length shares one run."""
    defenses: tuple[TrainingDefense, ...] = ()
    validation: tuple[Clip, ...] = ()

    @property
    def origin(self) -> TrainableBackend:
        """The pretrained backend at the root of the chain of `start` models."""
        return self.start.origin if isinstance(self.start, FinetuneSpec) else self.start


@dataclass(frozen=True)
class Checkpoint:
    """The output of a `FinetuneSpec`."""

    backend: TrainableBackend
    directory: Path
    trained: frozenset[str]
    """The keys of the clips that passed the backend's filters."""
    facts: dict[str, Any]


def run_finetunes(
    finetunes: Iterable[FinetuneSpec],
    store: Store,
    seed: int,
    runner: Runner,
    get_fingerprint: Callable[[Backend], str],
) -> dict[FinetuneSpec, Checkpoint]:
    """Return the checkpoint of each of `finetunes`. `runner` trains those that `store` lacks.

    Specs that differ only in `stop` share one task.
    """
    specs = list(dict.fromkeys(finetunes))
    parents = [spec.start for spec in specs if isinstance(spec.start, FinetuneSpec)]
    checkpoints = run_finetunes(parents, store, seed, runner, get_fingerprint) if parents else {}

    tasks: dict[str, FinetuneTask] = {}
    specs_by_key: dict[str, list[FinetuneSpec]] = defaultdict(list)
    for spec in specs:
        if spec in checkpoints:
            continue
        start = spec.start
        if isinstance(start, FinetuneSpec):
            start = checkpoints[start].backend
        key = _compute_task_key(start, get_fingerprint(start), spec, seed)
        tasks.setdefault(key, FinetuneTask(store, seed, start, spec, key))
        specs_by_key[key].append(spec)

    for key, task in tasks.items():
        stops = (spec.stop for spec in specs_by_key[key])
        task.stops += {stop for stop in stops if task.load_checkpoint(stop) is None}
    for _ in runner([task for task in tasks.values() if task.stops]):
        pass

    for key, task in tasks.items():
        for spec in specs_by_key[key]:
            if (checkpoint := task.load_checkpoint(spec.stop)) is None:
                raise AuditError(
                    f"A checkpoint is missing from {store.directory}. Run the audit again.",
                    code="cache_entry_lost",
                )
            checkpoints[spec] = checkpoint
    return checkpoints


def apply_adapter(base: TrainableBackend, adapter: Path, store: Store) -> TrainableBackend:
    """Return `base` with the LoRA `adapter` applied.

    If `base` has no free `adapter` option, the weights are merged into the scratch directory of
    `store`, and last until the next run.
    """
    if isinstance(base, AdaptableBackend) and not base.adapter:
        return base.model_copy(update={"adapter": adapter})
    if not (merged_directory := store.scratch / adapter.name).exists():
        trainee = base.load_for_training()
        merge_adapter(trainee.module, adapter)
        trainee.save(make_private_directory(merged_directory))
    return base.tuned(merged_directory)


def get_training_settings(backend: Backend) -> dict[str, Any]:
    """Return the `Operational` options of `backend`, which its fingerprint excludes.

    An option that is not in `training_options` only affects speed, so its default is returned.
    """
    if not isinstance(backend, TrainableBackend):
        return {}
    settings = {}
    for name, option in type(backend).model_fields.items():
        if Operational not in option.metadata:
            continue
        if name in backend.training_options:
            value = getattr(backend, name)
        else:
            value = option.get_default(call_default_factory=True)
        settings[name] = to_jsonable_python(value, serialize_unknown=True)
    return settings


def _compute_task_key(
    start: TrainableBackend, start_fingerprint: str, spec: FinetuneSpec, seed: int
) -> str:
    by_speaker = any(defense.needs_speakers for defense in spec.defenses)
    return compute_digest(
        start_fingerprint,
        get_training_settings(start),
        sorted((clip.key, clip.record.speaker if by_speaker else "") for clip in spec.clips),
        sorted(clip.key for clip in spec.validation),
        spec.recipe.model_dump(),
        [defense.fingerprint() for defense in spec.defenses],
        seed,
    )


@dataclass
class FinetuneTask:
    """The task that trains one model, and saves a checkpoint at each of `stops`."""

    store: Store
    seed: int
    start: TrainableBackend
    spec: FinetuneSpec
    key: str
    stops: list[Recipe] = field(default_factory=list)

    def load_checkpoint(self, stop: Recipe) -> Checkpoint | None:
        """Return the stored checkpoint for `stop`, or None if it is missing or modified."""
        directory = self._get_checkpoint_directory(stop)
        entry = self.store.get("tunings", directory.name)
        if not (entry and directory.is_dir() and content_hash(directory) == entry["hash"]):
            return None
        if stop.lora:
            tuned = apply_adapter(self.start, directory, self.store)
        else:
            tuned = self.start.tuned(directory)
        return Checkpoint(tuned, directory, frozenset(entry["trained"]), entry["facts"])

    @compute_context()
    def __call__(self) -> None:
        model_cache.unload_model()
        training = self._create_training()
        stops = sorted(self.stops, key=training.length)
        self._resume(training, training.length(stops[0]))
        next_save_time = time.monotonic() + MIN_SAVE_INTERVAL_SECONDS
        with (
            limit_threads_for(training.trainee.module),
            progress_bar(f"Training the {self.spec.role}", training.length(stops[-1])) as advance,
        ):
            advance(training.steps_done)
            for stop in stops:
                for _ in training.run(training.length(stop)):
                    advance(1)
                    if (save_start_time := time.monotonic()) > next_save_time:
                        self._save_state(training)
                        now = time.monotonic()
                        interval = SAVE_INTERVAL_FACTOR * (now - save_start_time)
                        next_save_time = now + max(MIN_SAVE_INTERVAL_SECONDS, interval)
                self._save_checkpoint(training, stop)
            advance(training.length(stops[-1]) - training.steps_done)
        shutil.rmtree(self._resume_directory, ignore_errors=True)

    @property
    def _resume_directory(self) -> Path:
        return self.store.directory / "resume" / self.key

    def _get_checkpoint_directory(self, stop: Recipe) -> Path:
        return self.store.directory / "models" / compute_digest(self.key, stop.epochs, stop.steps)

    def _create_training(self) -> "Training":
        from tts_audit.training.loop import Training, seed_everything

        clips, validation = (
            sorted(part, key=lambda clip: clip.key)
            for part in (self.spec.clips, self.spec.validation)
        )
        seed = derive_seed(self.seed, [clip.key for clip in clips])
        seed_everything(seed)
        trainee = self.start.load_for_training()
        records = [clip.record for clip in clips]
        training = Training(
            trainee, self.spec.recipe, records, [clip.record for clip in validation], seed
        )
        for defense in self.spec.defenses:
            defense.adapt(training)
        return training

    def _resume(self, training: "Training", max_steps: int) -> None:
        """Load the latest intact state with at most `max_steps` steps into `training`, if any."""
        import torch

        for path in sorted(self._resume_directory.glob("*-*"), reverse=True):
            steps, _, checksum = path.name.partition("-")
            if int(steps) <= max_steps and content_hash(path) == checksum:
                training.load_state_dict(torch.load(path, "cpu", weights_only=True))
                return

    def _save_state(self, training: "Training") -> None:
        """Save the state of `training` for a resume, and delete the previous states."""
        import torch

        with tempfile.NamedTemporaryFile(dir=self.store.scratch, delete=False) as file:
            torch.save(training.state_dict(), file)
        previous_paths, path = list(self._resume_directory.glob("*")), Path(file.name)
        state_path = (
            make_private_directory(self._resume_directory)
            / f"{training.steps_done:012}-{content_hash(path)}"
        )
        path.replace(state_path)
        for stale in set(previous_paths) - {state_path}:
            stale.unlink(missing_ok=True)

    def _save_checkpoint(self, training: "Training", stop: Recipe) -> None:
        """Save the model of `training` as the checkpoint for `stop`, with its store entry."""
        temporary_directory = Path(tempfile.mkdtemp(dir=self.store.scratch))
        directory = self._get_checkpoint_directory(stop)
        if training.adapter:
            training.adapter.save(temporary_directory, self.start)
        else:
            training.trainee.save(temporary_directory)
        for path in temporary_directory.rglob("*"):
            if not path.is_symlink():
                path.chmod(0o700 if path.is_dir() else 0o600)
        shutil.rmtree(directory, ignore_errors=True)
        temporary_directory.replace(make_private_directory(directory.parent) / directory.name)
        trained_records = set(training.records)
        facts = {"steps": training.steps_done, "records": len(trained_records)}
        if 0 < training.steps_done < training.recipe.warmup_steps:
            facts["warmup_steps"] = training.recipe.warmup_steps
        for get_facts in training.facts:
            facts |= get_facts()
        trained_keys = [clip.key for clip in self.spec.clips if clip.record in trained_records]
        entry = {"hash": content_hash(directory), "trained": trained_keys, "facts": facts}
        self.store.put("tunings", directory.name, entry)
