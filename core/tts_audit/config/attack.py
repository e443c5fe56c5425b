"""One attack, and the rules for which of its components are compatible."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, NonNegativeInt, PositiveInt, model_validator

from tts_audit.api.attack import Aligner, Extractor, Level, Query, Scorer, View
from tts_audit.api.component import Options
from tts_audit.api.probe import Pooling, Probe, SpeechProbe, Threat, WeightsProbe
from tts_audit.api.registry import by_name, get_registry

Source = View | WeightsProbe
"""What one item of a row's evidence is measured by."""

SPEECH_KEYS = {
    *("query", "repeats", "max_repeats", "extra_repeats", "base_repeats"),
    *("extractor", "layers", "top_layers", "aligner", "pooling"),
}


class Attack(Options):
    """A probe, the chain that compares generations, and a scorer. Every key has a default."""

    name: str = Field("", max_length=500)
    """Its name in the results. By default, the scorer's, or that of a probe of the weights."""
    level: Level = "record"
    """Whether a row is one recording, or a draw of one speaker's clips."""
    probe: Annotated[Probe, by_name("probe")]
    """The source of the evidence. `loss` ignores the keys from `query` to `aligner`."""
    query: Annotated[Query, by_name("query")]
    """How a recording becomes a prompt."""
    repeats: int = Field(ge=1, le=1000)
    """Generations for each clip, each with its own seed. If omitted, `calibrated` uses fewer."""
    max_repeats: int | None = Field(None, ge=2, le=1000)
    """Record level: if generations vary with the seed, each clip gets more, up to this many. It is
    10 for `calibrated`, unless `repeats` or `extra_repeats` is given."""
    extra_repeats: int = Field(0, ge=0, le=1000)
    """Record level: further generations for the fifth of the rows that score highest at first."""
    base_repeats: int | None = Field(None, ge=1, le=1000)
    """Generations of the base model for each clip, if that differs from `repeats`."""
    extractor: Annotated[Extractor, by_name("extractor")]
    """The features that are compared."""
    layers: tuple[NonNegativeInt, ...] | None = Field(None, min_length=1)
    """The indices of the extractor's layers to use, from 0. All by default."""
    top_layers: PositiveInt | None = None
    """Use only this many layers: those with the highest AUC on the shadow."""
    aligner: Annotated[Aligner, by_name("aligner")]
    """How frames are aligned."""
    scorer: Annotated[Scorer, by_name("scorer")]
    """How evidence becomes a score."""
    shadows: Literal[0] | Annotated[int, Field(ge=2, le=64)] | None = None
    """Fine-tunes of `base` on disjoint shards of the audited clips. Each calibrates the clips of
    the other shards. By default the loss has 4 with `data.corpus` or `data.auxiliary`. A claim has
    none."""
    utterances: int = Field(3, ge=1, le=100)
    """Speaker level: clips in a draw."""
    draws: int = Field(20, ge=1, le=1000)
    """Speaker level: draws for each speaker."""
    clips: Literal["unseen", "mixed"] = "unseen"
    """Speaker level: draw a trained speaker's clips from those never trained on, or from all."""
    pooling: Pooling = "concatenate"
    """Speaker level: embed a draw's clips concatenated, or average their embeddings."""

    @model_validator(mode="wrap")
    @classmethod
    def _apply_defaults(cls, raw: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(raw, Mapping):
            return validate(raw)
        defaults = get_registry().get_defaults()
        level = "speaker" if raw.get("level") == "speaker" else "record"
        attack = validate({**defaults["attack"][level], **raw})
        if "repeats" in raw or not attack.scorer.needs.uneven:
            return attack
        repeats = defaults["uneven_repeats"][level]
        keys = {"repeats"} if "extra_repeats" in raw else repeats.keys() - raw.keys()
        return attack.model_copy(update={key: repeats[key] for key in keys})

    @model_validator(mode="after")
    def _check_compatibility(self) -> Self:
        if mismatches := list(self._find_mismatches()):
            raise ValueError("; and ".join(mismatches))
        return self

    def _find_mismatches(self) -> Iterator[str]:
        needs, scorer = self.scorer.needs, f"the scorer {self.scorer.name!r}"
        if self.uses_generations:
            has_frames = self.extractor.gives == "frames"
            if needs.frames == "required" and not has_frames:
                yield (
                    f"{scorer} needs frames, and the extractor {self.extractor.name!r} gives one "
                    "vector for each clip; choose a frame extractor"
                )
            if needs.frames == "never" and has_frames and self.level == "record":
                yield f"{scorer} compares speakers; set `level: speaker`, or choose another"
            if self.extra_repeats and not needs.uneven:
                yield f"{scorer} needs equal `repeats` for every row; remove `extra_repeats`"
            if self.max_repeats and self.repeats < 2:
                yield "`max_repeats` depends on the variance between seeds; set `repeats: 2`"
            if self.repeats < needs.repeats:
                yield f"{scorer} needs `repeats` of at least {needs.repeats}"
        if self.level not in needs.levels:
            yield f"{scorer} works at the {needs.levels[0]} level only; choose another"
        if self.threat == "weights" and not needs.weights:
            yield f"{scorer} can't read the probe {self.probe.name!r}; leave it out"
        if self.shadows and not needs.shadows:
            yield f"{scorer} has no use for `shadows`; remove it"

    @property
    def uses_generations(self) -> bool:
        return isinstance(self.probe, SpeechProbe)

    @property
    def threat(self) -> Threat:
        return "weights" if isinstance(self.probe, WeightsProbe) else "endpoint"

    @property
    def views(self) -> list[View]:
        if not self.uses_generations:
            return []
        needs_frames = self.level == "record" or self.scorer.needs.frames == "required"
        is_aligned = needs_frames and self.extractor.gives == "frames"
        view = View(self.query, self.extractor, self.aligner if is_aligned else None)
        return self.scorer.views(view, self.aligner)

    @property
    def sources(self) -> list[Source]:
        return [*self.views, *([self.probe] if isinstance(self.probe, WeightsProbe) else [])]

    @property
    def needs_shadow(self) -> bool:
        needs, selects_layers = self.scorer.needs, self.uses_generations and self.top_layers
        return needs.shadow == "required" or needs.peer or bool(selects_layers)

    def concatenates_audio(self, source: Source) -> bool:
        """Return whether `source` measures a draw's clips as one waveform.

        Frames can be concatenated after extraction, so only an utterance extractor does.
        """
        is_utterance = isinstance(source, View) and source.extractor.gives == "utterance"
        return is_utterance and self.pooling == "concatenate"

    def dump_chain(self) -> dict[str, Any]:
        """Return the keys that affect the attack's result, as JSON values."""
        unused_keys = {"name"}
        if not self.uses_generations:
            unused_keys |= SPEECH_KEYS
        if self.level == "record":
            unused_keys.add("clips")
        if self.shadows is None:
            unused_keys.add("shadows")
        unused_keys |= {key for key in ("max_repeats", "extra_repeats") if not getattr(self, key)}
        return self.model_dump(mode="json", exclude=unused_keys)


def get_component_names(source: Source) -> list[str]:
    """Return the names of the components that `source` consists of."""
    components = vars(source).values() if isinstance(source, View) else [source]
    return [component.name for component in components if component]
