"""The schema of audit.yaml."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from tts_audit.api.backend import Backend
from tts_audit.api.component import Component, Options, resolve_config_path
from tts_audit.api.defense import Defense
from tts_audit.api.executor import Executor
from tts_audit.api.inputs import Corpus, Transcriber
from tts_audit.api.probe import Threat
from tts_audit.api.registry import by_name, get_registry
from tts_audit.api.trainable import Recipe
from tts_audit.config.attack import Attack
from tts_audit.config.sweeps import SweepPoint, combine_expansions, expand_sweep, sweep_field

NamedBackend = Annotated[Backend, by_name("backend")]
NamedCorpus = Annotated[Corpus, by_name("corpus")]
NamedDefense = Annotated[Defense, by_name("defense")]
NamedTranscriber = Annotated[Transcriber, by_name("transcriber")]
Stack = tuple[Defense, ...]


def _merge_defaults(section: Literal["data", "quality"], raw: Any) -> Any:
    return {**get_registry().get_defaults()[section], **raw} if isinstance(raw, Mapping) else raw


class Data(Options):
    """The recordings. Each corpus is a path, or a mapping of `path`, `format` and options."""

    corpus: NamedCorpus | None = None
    """For an experiment: split it, and fine-tune a victim and a shadow from `base`."""
    members: NamedCorpus | None = None
    """Recordings that `target` was trained on. With no `target`, `base` is fine-tuned on them."""
    nonmembers: NamedCorpus | None = None
    """Recordings that `target` was not trained on, from the same distribution as the others."""
    suspects: NamedCorpus | None = None
    """Recordings that `target` may have been trained on."""
    auxiliary: NamedCorpus | None = None
    """Other speakers, to fine-tune a shadow from `base`."""
    validation: NamedCorpus | None = None
    """Clips for early stopping in an audit of `target`. By default, unused auxiliary clips."""
    withheld: float | None = Field(None, ge=0, lt=1)
    """The fraction of `members` that the trainer may not have trained on, such as its validation
    split. It widens the upper bound on the TPR. By default, that of the backend's own trainer."""
    language: Annotated[str, AfterValidator(lambda code: code.lower().replace("_", "-"))] = "en"
    """The recordings' language, as a code such as `en`. A list's column `language` overrides it."""
    skip_bad: bool = False
    """Skip and list unreadable rows and clips, instead of stopping."""
    transcriber: NamedTranscriber
    """Transcribes the recordings that have no text."""

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, raw: Any) -> Any:
        return _merge_defaults("data", raw)

    @property
    def groups(self) -> dict[str, Corpus]:
        """The corpora that are set, by key."""
        return {name: value for name, value in self if isinstance(value, Corpus)}


class Split(Options):
    """How `data.corpus` or `data.auxiliary` is divided."""

    speakers: PositiveInt | None = None
    """Speakers in each of the victim's and the shadow's sets. Half of a set is trained on."""
    records: PositiveInt | None = None
    """Records in each fine-tune. By default, half of those that its speakers have."""
    nonmembers: PositiveInt | Literal["all"] | None = None
    """Non-members, sampled from the set's other records. By default, as many as `records`."""
    swap: bool = False
    """Exchange the two sets, which gives a second victim from the same fine-tunes."""


class Pretrain(Recipe):
    """Trains `base` first, for a model with no public weights. Takes the keys of `finetune`."""

    speakers: PositiveInt
    """Speakers of `data.corpus` to train on. They are in neither set."""


class Gate(Options):
    """The maximum leakage that a released model may have."""

    max_tpr: float = Field(0.05, gt=0, lt=1)
    """The maximum TPR: the fraction of members that an attack may detect."""
    at_fpr: float = Field(0.01, gt=0, lt=1)
    """The FPR at which the TPR is measured."""
    ships: Threat = "weights"
    """What is released. With `endpoint`, the gate ignores attacks that need the weights."""
    stop_early: bool = True
    """With thousands of clips, audit a random subset first, and stop if it fails the gate."""
    candidates: PositiveInt | None = None
    """The number of checkpoints from which the target was selected by its leakage on these clips.
    They share the probability of a false pass. By default, what a monitor recorded, or 1."""

    @model_validator(mode="after")
    def _check_rates(self) -> Self:
        if self.max_tpr <= self.at_fpr:
            raise ValueError(
                f"max_tpr ({self.max_tpr:g}) must be above at_fpr ({self.at_fpr:g}), which is the "
                "TPR of random guessing; raise max_tpr or lower at_fpr"
            )
        return self


class Quality(Options):
    """How the cost of each defense is measured."""

    clips: int = Field(24, ge=0)
    """The number of non-member sentences to synthesize. 0 skips the measurement."""
    transcriber: NamedTranscriber
    """Transcribes the generations, for the WER."""

    @model_validator(mode="before")
    @classmethod
    def _apply_defaults(cls, raw: Any) -> Any:
        return _merge_defaults("quality", raw)


class Report(Options):
    """Optional content of the report."""

    recordings: int = Field(0, ge=0, le=20)
    """Show this many of the most exposed recordings, with their audio and transcripts."""


def _expand_stacks(raw: Any) -> list[SweepPoint]:
    return combine_expansions(
        [expand_sweep(item, Defense) for item in (raw if isinstance(raw, list) else [raw])]
    )


def _iter_components(values: list[Any]) -> Iterator[Component]:
    """Yield the components in `values`, and recursively those in their options."""
    for value in values:
        if isinstance(value, Component):
            yield value
            yield from _iter_components([option for _, option in value])


def _wrap_in_list(raw: Any) -> Any:
    return raw if isinstance(raw, list | tuple) else [raw]


class Config(Options):
    """The configuration of an audit."""

    output: Annotated[Path, BeforeValidator(str), AfterValidator(resolve_config_path)] = Field(
        Path("runs/audit"), validate_default=True
    )
    """The directory for the results and the store."""
    seed: int = Field(0, ge=0)
    """Seeds the split, the training order, the generations and the resampling."""
    base: Annotated[list[SweepPoint[Backend]], sweep_field(NamedBackend)] = Field(
        default_factory=list
    )
    """The public model that the target was, or the victim will be, fine-tuned from."""
    target: Annotated[list[SweepPoint[Backend]], sweep_field(NamedBackend)] = Field(
        default_factory=list
    )
    """The model to audit. A list or a pattern as its `checkpoint` or `adapter` audits each."""
    references: Annotated[list[NamedBackend], BeforeValidator(_wrap_in_list)] = Field(
        default_factory=list
    )
    """Models not trained on these clips. They are controls, and calibrate if there is no base."""
    data: Data
    """The recordings."""
    split: Split = Field(default_factory=Split)
    """How speakers and records are sampled."""
    pretrain: Pretrain | None = None
    """For a base with no public weights."""
    finetune: Annotated[list[SweepPoint[Recipe]], sweep_field(Recipe)] = Field(
        {}, validate_default=True
    )
    """Overrides the backend's own recipe."""
    attacks: Annotated[
        list[Annotated[list[SweepPoint[Attack]], sweep_field(Attack)]],
        BeforeValidator(_wrap_in_list),
    ] = Field(default_factory=list)
    """By default, the strongest attacks that the inputs allow, for each threat and level."""
    defenses: Annotated[
        list[
            Annotated[
                list[SweepPoint[Stack]], sweep_field(tuple[NamedDefense, ...], _expand_stacks)
            ]
        ],
        BeforeValidator(_wrap_in_list),
    ] = Field(default_factory=list)
    """Each is audited in addition to the undefended model. A nested list is a stack."""
    quality: Quality = Field({}, validate_default=True)
    """How the cost of each defense is measured."""
    controls: bool = True
    """Whether to test that the groups differ by membership alone."""
    gate: Gate | None = None
    """A limit on the leak, which decides the exit status."""
    report: Report = Field(default_factory=Report)
    """Optional content of the report."""
    executor: Annotated[Executor, by_name("executor")] = Field("local", validate_default=True)
    """The executor that runs the tasks."""

    @property
    def backends(self) -> list[Backend]:
        """Every target, base and reference model."""
        return [*(point.value for point in [*self.target, *self.base]), *self.references]

    @property
    def audited(self) -> list[Backend]:
        """Each target, or each base that a victim is fine-tuned from."""
        return [point.value for point in self.target or self.base]

    @property
    def components(self) -> list[Component]:
        """The components that must support a record's language, including nested ones."""
        views = (view for sweep in self.attacks for point in sweep for view in point.value.views)
        stacks = (point.value for sweep in self.defenses for point in sweep)
        attack_components = [part for view in views for part in (view.query, view.extractor)]
        return list(
            _iter_components(
                [
                    *self.backends,
                    *attack_components,
                    *(defense for stack in stacks for defense in stack),
                ]
            )
        )

    @property
    def fine_tunes(self) -> bool:
        """Whether the audit fine-tunes a victim, or a shadow for known members."""
        return not self.target or bool(self.data.auxiliary and self.data.members)

    @property
    def has_weights(self) -> bool:
        """Whether every audited model computes losses, which takes its weights."""
        return all(backend.can_compute_losses for backend in self.audited)

    @property
    def has_speech(self) -> bool:
        """Whether every audited model synthesizes."""
        return all(backend.can_synthesize for backend in self.audited)

    @model_validator(mode="before")
    @classmethod
    def _drop_null_keys(cls, raw: Any) -> Any:
        """Drop the known keys whose value is None, as when all their lines are commented out."""
        if not isinstance(raw, Mapping):
            return raw
        return {
            key: value
            for key, value in raw.items()
            if value is not None or key not in cls.model_fields
        }
