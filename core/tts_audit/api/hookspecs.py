# mypy: disable-error-code="empty-body"
"""The hooks that a plugin can implement. Most return subclasses of one base class."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

import pluggy

if TYPE_CHECKING:
    import click

    from tts_audit.api import kinds
    from tts_audit.api.clips import Bins

HOOKS_VERSION = 1
"""A plugin's module sets `hooks_version` to the version that it was written for."""

hookspec = pluggy.HookspecMarker("tts_audit")
hookimpl = pluggy.HookimplMarker("tts_audit")
"""Marks a function of a plugin's module as the implementation of the hook of that name."""

Settings = Mapping[str, Any]


class Defaults(TypedDict):
    """The settings that a config gets where it gives none."""

    attack: Mapping[str, Settings]
    """By level: the keys of an attack."""
    uneven_repeats: Mapping[str, Settings]
    """By level: the repeat counts for a scorer that accepts unequal counts between rows."""
    weights_attacks: Mapping[str, Settings]
    """By name: the attacks to add if the backend computes losses."""
    data: Settings
    quality: Settings


@hookspec
def register_backends() -> Iterable["type[kinds.Backend]"]:
    """Return text-to-speech models."""


@hookspec
def register_probes() -> Iterable["type[kinds.Probe]"]:
    """Return sources of evidence: a model's generations, or its loss."""


@hookspec
def register_queries() -> Iterable["type[kinds.Query]"]:
    """Return ways to turn a recording into a prompt."""


@hookspec
def register_extractors() -> Iterable["type[kinds.Extractor]"]:
    """Return feature extractors."""


@hookspec
def register_aligners() -> Iterable["type[kinds.Aligner]"]:
    """Return ways to align a generation with the original recording."""


@hookspec
def register_scorers() -> Iterable["type[kinds.Scorer]"]:
    """Return ways to turn evidence into a membership score."""


@hookspec
def register_defenses() -> Iterable["type[kinds.Defense]"]:
    """Return changes to training or serving that should reduce a leak."""


@hookspec
def register_corpora() -> Iterable["type[kinds.Corpus]"]:
    """Return corpus readers."""


@hookspec
def register_transcribers() -> Iterable["type[kinds.Transcriber]"]:
    """Return speech recognizers."""


@hookspec
def register_segmenters() -> Iterable["type[kinds.Segmenter]"]:
    """Return forced aligners, which find the start and end of each word."""


@hookspec
def register_executors() -> Iterable["type[kinds.Executor]"]:
    """Return executors, which run the tasks of an audit."""


@hookspec
def register_checks() -> Iterable[type]:
    """Return subclasses of `DataCheck`, `TrialCheck` or `CacheCheck`. Every audit runs them."""


@hookspec
def register_reporters() -> Iterable[type]:
    """Return subclasses of `Reporter`. Each writes one file into every output directory."""


@hookspec
def register_commands() -> Iterable["click.Command"]:
    """Return subcommands of `tts-audit`."""


@hookspec
def register_slices() -> Mapping[str, "Bins"]:
    """Return the properties of a clip that the results are sliced by, by name."""


@hookspec
def register_templates() -> Mapping[str, str | Mapping[str, str]]:
    """Return the templates of `tts-audit init` by name: a config's text, or texts by file name."""


@hookspec
def register_hookspecs() -> Iterable[object]:
    """Return modules with further hook specs, through which other plugins extend this one."""


@hookspec
def register_install_hints() -> Mapping[str, str]:
    """Return the install command of each component that is distributed separately, by name."""


@hookspec(firstresult=True)
def get_defaults() -> Defaults:
    """Return the settings that a config gets where it gives none."""


@hookspec(firstresult=True)
def compare_audits(a: Any, b: Any) -> Mapping[str, Any]:
    """Return the result of `tts_audit.compare` for the `Audit`s `a` and `b`."""
