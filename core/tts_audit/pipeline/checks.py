"""The base classes of what `register_checks` returns. Each runs at one point of an audit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from tts_audit.api.attack import Floats
from tts_audit.api.registry import list_registered
from tts_audit.api.validity import ValidityIssue

if TYPE_CHECKING:
    from tts_audit.config.schema import Config
    from tts_audit.data.groups import ClipGroups
    from tts_audit.decision.inputs import AdjustedScores
    from tts_audit.pipeline.measure.models import Model
    from tts_audit.pipeline.measure.session import Session
    from tts_audit.pipeline.plan.trials import Trial
    from tts_audit.pipeline.state import ScoredAudit
    from tts_audit.pipeline.work_items import WorkItem
    from tts_audit.results.schema import Control
    from tts_audit.runtime.store import Store
    from tts_audit.statistics.labeled_scores import LabeledScores

CachedItems = Sequence[Sequence["WorkItem[Model]"]]
"""For each group of clips: the items whose first generation is cached, in query order."""
CheckT = TypeVar("CheckT")


@dataclass(frozen=True)
class DataCheck:
    """Checks or changes the clips before the audit is planned. Override either method."""

    config: "Config"
    store: "Store"
    is_dry_run: bool
    """True in `tts-audit check`, which loads no model and writes no audio."""

    def check_groups(self, groups: "ClipGroups") -> None:
        """Append to `groups.errors` what must stop the audit. It runs before transcription."""

    def prepare_groups(self, groups: "ClipGroups") -> None:
        """Drop or replace clips of `groups`. It runs after transcription and filtering."""


@dataclass(frozen=True, eq=False)
class ScoredLosses:
    """The input of `evaluate_losses` after scoring. There is no model, audio or text."""

    sample: "LabeledScores"
    raw_scores: Floats
    """Each row's negated mean loss."""
    base_raw_scores: Floats | None
    features: Floats
    """What is known of the clips, `[rows, features]`: their log durations."""
    is_randomized: bool


@dataclass(frozen=True)
class CheckResults:
    """What a `TrialCheck` contributes to the decision, by `Trial` or `ScoredLosses`."""

    issues: Mapping[Any, Sequence[ValidityIssue]]
    adjusted_scores: Mapping[Any, "AdjustedScores"] = field(default_factory=dict)
    controls: Sequence["Control"] = ()
    """Entries for `controls` in results.json."""


class TrialCheck:
    """Finds reasons not to trust a trial, after scoring. Override `find_issues`."""

    tests_sensitivity: ClassVar[bool] = False
    """Whether it shows that a leak could have been seen. No verdict is given without one."""

    def find_issues(self, audit: "ScoredAudit", trial: "Trial") -> Iterable[ValidityIssue]:
        """Return the issues of `trial`."""
        return ()

    def check_audit(self, audit: "ScoredAudit") -> CheckResults:
        """Call `find_issues` for each trial. Override it instead to share work between trials."""
        return CheckResults({trial: [*self.find_issues(audit, trial)] for trial in audit.scores})

    def check_losses(self, losses: ScoredLosses) -> CheckResults:
        """Return the results for `evaluate_losses`, under the key `losses`. By default, none."""
        return CheckResults({})


class CacheCheck(ABC):
    """Ties cached generations to a model whose weights can't be hashed, such as an endpoint's."""

    @abstractmethod
    def find_matching_cache(
        self, session: "Session", caches: Sequence[CachedItems], is_gate: bool
    ) -> int | None:
        """Return the index of the first of `caches` that the model in its items generated."""

    @abstractmethod
    def detect_drift(self, session: "Session", cache: CachedItems) -> ValidityIssue | None:
        """Return an issue if the model has changed since it generated `cache`."""


def create_checks(base: Callable[..., CheckT], *arguments: object) -> list[CheckT]:
    """Return an instance of each registered subclass of `base`, built from `arguments`."""
    classes = list_registered("register_checks")
    for cls in classes:
        if not (isinstance(cls, type) and issubclass(cls, DataCheck | TrialCheck | CacheCheck)):
            raise TypeError(f"register_checks must return check classes, and returned {cls!r}")
    return [cls(*arguments) for cls in classes if base in cls.__mro__]
