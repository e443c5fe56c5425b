"""The unit of work between the plan and the measurements."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

from tts_audit.api.attack import Query, View
from tts_audit.api.clips import Clip
from tts_audit.api.probe import WeightsProbe

Clips = tuple[Clip, ...]
ModelT = TypeVar("ModelT")


class WorkItem(NamedTuple, Generic[ModelT]):
    """One output of one model for one input.

    A `Query` as `source` requests generations, a `View` their similarity to the original, and a
    `WeightsProbe` a loss.
    """

    model: ModelT
    """A `Role` in a plan, and a `Model` once its weights exist."""
    source: Query | View | WeightsProbe
    clips: Clips
    """One clip, or the clips of a draw that is measured as one waveform."""
    repeats: Sequence[int] = range(1)
    """The indices of the generations."""


def merge_work_items(
    items: Iterable[WorkItem[ModelT]],
    get_key: Callable[[WorkItem[ModelT]], Hashable] = lambda item: item[:3],
) -> list[WorkItem[ModelT]]:
    """Return, of the `items` with each key, the first one with the most repeats."""
    merged: dict[Hashable, WorkItem[ModelT]] = {}
    for item in items:
        key = get_key(item)
        if len(item.repeats) > len(merged.setdefault(key, item).repeats):
            merged[key] = item
    return list(merged.values())


def list_generation_items(items: Iterable[WorkItem[ModelT]]) -> list[WorkItem[ModelT]]:
    """Return the generations that `items` need, as one item for each model, query and clip."""
    generation_items = []
    for model, source, clips, repeats in items:
        if not isinstance(source, WeightsProbe):
            query = source.query if isinstance(source, View) else source
            generation_items += [WorkItem(model, query, (clip,), repeats) for clip in clips]
    return merge_work_items(generation_items)
