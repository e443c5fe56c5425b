"""The roles that models have in an audit."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tts_audit.api.backend import Backend
from tts_audit.api.clips import Clip
from tts_audit.api.defense import ServingDefense
from tts_audit.config.attack import Source
from tts_audit.pipeline.work_items import Clips, WorkItem
from tts_audit.training.finetune_jobs import FinetuneSpec


@dataclass(frozen=True, eq=False)
class Role:
    """A model's role in the audit, such as target or shadow, with its serving defenses."""

    name: str
    source: Backend | FinetuneSpec
    defenses: tuple[ServingDefense, ...] = ()

    @property
    def origin(self) -> Backend:
        """The backend before any fine-tune."""
        return self.source.origin if isinstance(self.source, FinetuneSpec) else self.source

    def use(self, repeat_count: int = 1) -> "RoleUsage":
        """Return a usage with `repeat_count` generations a clip, or one if seeds are ignored."""
        return RoleUsage(self, 1 if self.origin.ignores_seeds else repeat_count)


@dataclass(frozen=True, eq=False)
class RoleUsage:
    """How a trial uses a role: the number of generations for each clip."""

    role: Role
    repeat_count: int
    substitutes: Mapping[Clip, Role] = field(default_factory=dict)
    """For each clip that `role` was trained on, the role that is measured instead."""
    extra_repeats: Mapping[Clip, int] = field(default_factory=dict)
    """The number of further generations for some clips."""

    def build_work_item(self, source: Source, clips: Clips) -> WorkItem[Role]:
        """Return the work item that measures `clips` by `source`."""
        repeat_count = self.repeat_count + self.extra_repeats.get(clips[0], 0)
        role = self.substitutes.get(clips[0], self.role)
        return WorkItem(role, source, clips, range(repeat_count))


def list_finetunes(roles: Iterable[Role]) -> list[FinetuneSpec]:
    """Return the distinct fine-tunes that `roles` need, with any pretraining first."""
    specs = [role.source for role in roles if isinstance(role.source, FinetuneSpec)]
    pretraining = [spec.start for spec in specs if isinstance(spec.start, FinetuneSpec)]
    return list(dict.fromkeys([*pretraining, *specs]))
