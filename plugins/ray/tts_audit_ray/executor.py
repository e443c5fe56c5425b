"""The `ray` executor and its options."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from pydantic import Field

from tts_audit import Executor, Runner


class Ray(Executor):
    """Runs tasks in parallel on Ray workers, each of which keeps its model loaded."""

    name = "ray"

    address: str | None = Field(None, min_length=1)
    """A cluster's `host:port`, or `auto`. If unset, a private Ray starts on this machine."""
    workers: int | None = Field(None, ge=1, le=4096)
    """The number of workers. Default: one per GPU or, with no GPU, one per four cores."""

    @contextmanager
    def start(self) -> Iterator[Runner]:
        from tts_audit_ray.cluster import connect_to_ray
        from tts_audit_ray.pool import WorkerPool

        with connect_to_ray(self.address), closing(WorkerPool(self.workers)) as pool:
            yield pool.run
