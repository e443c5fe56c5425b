"""A pool of Ray workers that runs one task per worker and replaces workers that crash."""

import math
import tempfile
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

import ray
from ray import cloudpickle
from ray.exceptions import OutOfMemoryError, RayActorError

from tts_audit import AuditError, InputError, Task
from tts_audit_ray.worker import Worker

CORES_PER_WORKER = 4
MAX_CRASHES_PER_TASK = 3
"""After this many workers crash on one task, the task is assumed to be the cause."""


def plan_workers(
    nodes: Sequence[dict[str, float]], requested_count: int | None
) -> tuple[int, dict]:
    """Return the number of workers and the Ray resources of each.

    `nodes` holds each node's resources, and `requested_count` is `executor.workers`.
    """
    gpu_count = int(sum(node.get("GPU", 0) for node in nodes))
    usable_nodes = [node for node in nodes if node.get("GPU" if gpu_count else "CPU")]
    if not usable_nodes:
        raise AuditError(
            "The Ray cluster has no node with a CPU or a GPU. Start its workers.",
            code="no_usable_nodes",
        )
    if gpu_count:
        if requested_count and requested_count > gpu_count:
            raise InputError(
                f"executor.workers: {requested_count} exceeds Ray's {gpu_count} GPUs; decrease it",
                "too_many_workers",
            )
        worker_count = requested_count or gpu_count
        cores = min(node.get("CPU", 0) / node["GPU"] for node in usable_nodes)
    elif requested_count:
        worker_count = requested_count
        workers_per_node = math.ceil(requested_count / len(usable_nodes))
        cores = min(node["CPU"] for node in usable_nodes) / workers_per_node
    else:
        cores = min(CORES_PER_WORKER, *(node["CPU"] for node in usable_nodes))
        worker_count = int(sum(node["CPU"] // cores for node in usable_nodes))
    # Ray sets a worker's thread count to `num_cpus`, which can be fractional only below 1.
    cpu_count = int(cores) if cores >= 1 else int(cores * 1e3) / 1e3
    return worker_count, {"num_cpus": cpu_count, "num_gpus": min(gpu_count, 1)}


class WorkerPool:
    """Workers that start on demand and are reused across calls of `run`."""

    def __init__(self, requested_count: int | None) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self.size, worker_resources = plan_workers(nodes, requested_count)
        self.actor_class = ray.remote(**worker_resources, scheduling_strategy="SPREAD")(Worker)
        self.workers: list[Any] = []

    def run(self, tasks: Sequence[Task]) -> Iterator[Any]:
        """Yield the result of each of `tasks`, in order of completion."""
        if not tasks:
            return
        scheduler = TaskScheduler(self, tasks)
        try:
            yield from scheduler.iter_results()
        finally:
            # Kill the busy workers, so that none writes to the store after an error.
            for worker, _ in scheduler.running.values():
                self.kill_worker(worker)

    def start_worker(self) -> Any:
        worker = self.actor_class.remote()
        self.workers.append(worker)
        return worker

    def kill_worker(self, worker: Any) -> None:
        self.workers.remove(worker)
        ray.kill(worker)

    def close(self) -> None:
        for worker in list(self.workers):
            self.kill_worker(worker)


class TaskScheduler:
    """Runs `tasks` on `pool`. A worker gets a task only after it passes a health check."""

    def __init__(self, pool: WorkerPool, tasks: Sequence[Task]) -> None:
        self.pool = pool
        self.tasks = tasks
        self.pending_indices = deque(range(len(tasks)))
        self.idle_workers: list[Any] = []
        self.health_checks: dict[ray.ObjectRef, tuple[Any, str]] = {}
        self.running: dict[ray.ObjectRef, tuple[Any, int]] = {}
        self.crash_counts: Counter[int | None] = Counter()
        """Keyed by task index, or by None for crashes during a health check."""
        self.store = getattr(tasks[0], "store", None)
        self.probe_directory: Path | None = None
        if self.store:
            self.probe_directory = Path(tempfile.mkdtemp(dir=self.store.scratch))

    def iter_results(self) -> Iterator[Any]:
        """Yield task results as they complete. Re-raise the first error of a task."""
        while len(self.pool.workers) < min(self.pool.size, len(self.tasks)):
            self.pool.start_worker()
        for worker in self.pool.workers:
            self._start_health_check(worker)
        while self.pending_indices or self.running:
            while self.pending_indices and self.idle_workers:
                worker = self.idle_workers.pop()
                index = self.pending_indices.popleft()
                object_ref = worker.run.remote(cloudpickle.dumps(self.tasks[index]))
                self.running[object_ref] = worker, index
            (object_ref,), _ = ray.wait([*self.health_checks, *self.running])
            try:
                value = ray.get(object_ref)
            except (RayActorError, OutOfMemoryError):
                self._replace_worker(object_ref)
                continue
            if object_ref in self.health_checks:
                self._mark_ready(*self.health_checks.pop(object_ref), hostname=value)
                continue
            self.idle_workers.append(self.running.pop(object_ref)[0])
            result, error = value
            if error is not None:
                raise error
            yield result

    def _start_health_check(self, worker: Any) -> None:
        marker_name = uuid4().hex
        object_ref = worker.check_health.remote(self.probe_directory, marker_name)
        self.health_checks[object_ref] = worker, marker_name

    def _mark_ready(self, worker: Any, marker_name: str, hostname: str) -> None:
        """Mark `worker` as idle. Raise unless its file `marker_name` is visible in the store."""
        if (
            self.store
            and self.probe_directory
            and not (self.probe_directory / marker_name).exists()
        ):
            raise InputError(
                f"executor: the Ray node {hostname} can't write to {self.store.directory}. "
                "Put `output` on storage that all nodes mount at the same path, and run Ray as "
                "the user who runs the audit.",
                "store_not_shared",
            )
        self.crash_counts[None] = 0
        self.idle_workers.append(worker)

    def _replace_worker(self, object_ref: ray.ObjectRef) -> None:
        """Replace the worker that crashed on `object_ref`, and requeue its task."""
        index = None
        if object_ref in self.running:
            worker, index = self.running.pop(object_ref)
            self.pending_indices.appendleft(index)
        else:
            worker, _ = self.health_checks.pop(object_ref)
        self.pool.kill_worker(worker)
        self.crash_counts[index] += 1
        max_crashes = MAX_CRASHES_PER_TASK * (self.pool.size if index is None else 1)
        if self.crash_counts[index] >= max_crashes:
            phase = "at startup" if index is None else "on the same task"
            raise AuditError(
                f"{self.crash_counts[index]} Ray workers crashed {phase}, possibly out of memory. "
                "Decrease `executor.workers`, or use `executor: local` to see the cause. Rerun the "
                "same command to resume.",
                code="workers_crashed",
            )
        # Recheck the idle workers: they may have been on the failed node, and their crashes must
        # not count against the task.
        for unchecked_worker in [*self.idle_workers, self.pool.start_worker()]:
            self._start_health_check(unchecked_worker)
        self.idle_workers.clear()
