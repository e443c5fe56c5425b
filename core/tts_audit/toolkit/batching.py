"""Splits work into batches that fit a budget."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from tts_audit.api.backend import Failure, Generation, Prompt, Request
from tts_audit.api.errors import Unusable

Item = TypeVar("Item")


def iter_batches(
    items: Iterable[Item], fits_budget: Callable[[list[Item]], bool]
) -> Iterator[list[Item]]:
    """Yield consecutive batches of `items`, each as long as `fits_budget` accepts.

    An item that does not fit on its own is a batch of one.
    """
    batch: list[Item] = []
    for item in items:
        if batch and not fits_budget([*batch, item]):
            yield batch
            batch = []
        batch.append(item)
    if batch:
        yield batch


def generate_across_requests(
    requests: Sequence[Request],
    build_rows: Callable[[Prompt, Sequence[int]], list[Item]],
    generate_rows: Callable[[list[Item]], Iterable[Generation]],
) -> Iterator[list[Generation]]:
    """Yield the generations of each request, from one call of `generate_rows` on all their rows.

    `build_rows` returns one row for each seed. If it raises `Unusable`, each seed of that request
    gets a `Failure`. `generate_rows` returns one generation for each row, in order.
    """
    rows: list[Item] = []
    failures: list[Failure | None] = []
    for request in requests:
        try:
            rows += build_rows(request.prompt, request.seeds)
            failures.append(None)
        except Unusable as error:
            failures.append(Failure(str(error)))
    generations = iter(generate_rows(rows))
    for request, failure in zip(requests, failures, strict=True):
        yield [failure or next(generations) for _ in request.seeds]
