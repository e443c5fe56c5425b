"""Loads a config, and reports all of its errors at once."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tts_audit.api.errors import InputError
from tts_audit.api.registry import get_registry
from tts_audit.api.validation import format_validation_errors
from tts_audit.config.compatibility import find_mismatches
from tts_audit.config.file import read_yaml
from tts_audit.config.overrides import apply_overrides
from tts_audit.config.schema import Config
from tts_audit.config.target import (
    expand_target,
    expand_target_objects,
    infer_base,
    infer_candidates,
    inherit_training_options,
    warn_of_unaudited_weights,
)

ConfigSource = str | PathLike[str] | Mapping[str, Any]

DEFAULT_GATE_NONMEMBER_COUNT = 280
"""About what `holdout` holds out of 5,000 clips, so that a clean model passes the default gate."""
NO_NONMEMBERS = "data.nonmembers: is required; give clips that the model was not trained on"
NOTHING_HELD_OUT = (
    f"{NO_NONMEMBERS}. If nothing was held out, there are two options. (1) Record about "
    f"{DEFAULT_GATE_NONMEMBER_COUNT} fresh clips of the same speakers, on the same equipment: 100 "
    "can show a leak, and the rest let the default gate pass. (2) Estimate what your recipe leaks, "
    "which says nothing certain of this checkpoint: split the list with `tts-audit holdout`, "
    "remove `target`, and give `base` and your own `finetune`"
)


def load_config(source: ConfigSource, settings: Sequence[str] = ()) -> Config:
    """Return the config in the file or mapping `source`, with the overrides in `settings`."""
    raw, directory = _read_source(source)
    unexpanded = apply_overrides(raw, settings)
    expanded = expand_target(unexpanded, directory)
    errors = list(_find_missing_keys(expanded))
    try:
        config = Config.model_validate(expanded, context={"directory": directory})
        config = inherit_training_options(infer_base(expand_target_objects(config)))
    except ValidationError as error:
        errors = [*format_validation_errors(error), *errors, *get_registry().load_errors]
        raise InputError(errors, "invalid_config") from None
    if errors := [*errors, *dict.fromkeys(find_mismatches(config))]:
        raise InputError(errors, "invalid_config")
    return warn_of_unaudited_weights(infer_candidates(config), unexpanded, directory)


def _read_source(source: ConfigSource) -> tuple[Mapping[str, Any], Path]:
    """Return the raw config, and the directory that its relative paths start from."""
    if isinstance(source, Mapping):
        return source, Path.cwd()
    path = Path(source)
    if not path.exists():
        raise InputError(
            f"{path} does not exist. `tts-audit init` writes a config.", "config_not_found"
        )
    if not isinstance(raw := read_yaml(path), Mapping):
        raise InputError(
            "A config is a mapping of keys. Start from `tts-audit init`.", "invalid_config"
        )
    return raw, path.absolute().parent


def _find_missing_keys(raw: Mapping[str, Any]) -> Iterator[str]:
    """Yield the errors in which keys are given. It reads `raw`, so it works on invalid configs."""
    data = raw.get("data")
    if not isinstance(data, Mapping):
        return
    given = {key for key, value in [*raw.items(), *data.items()] if value is not None}
    if "target" in given:
        if "corpus" in given:
            yield "data.corpus: is for experiments; with `target`, give members or suspects"
        if "nonmembers" not in given:
            yield NOTHING_HELD_OUT if "members" in given else NO_NONMEMBERS
        if ("members" in given) == ("suspects" in given):
            yield "data: give either `members` (known to be trained on) or `suspects` (unknown)"
        if "pretrain" in given:
            yield "pretrain: is for experiments; with `target`, point `base` at its weights"
        if "gate" in given and "suspects" in given:
            yield "gate: needs `data.members`, since a TPR needs known members"
    elif {"base", "finetune", "members"} <= given and not given & {"corpus", "suspects"}:
        if "nonmembers" not in given:
            yield NO_NONMEMBERS
        if "pretrain" in given:
            yield "pretrain: needs `data.corpus`; point `base` at its weights instead"
    elif groups := sorted(given & {"members", "nonmembers", "suspects", "validation", "auxiliary"}):
        yield f"target: is required with `data.{groups[0]}`; name the model to audit"
    else:
        if "base" not in given:
            yield "base: is required for an experiment; or give `target`, the model to audit"
        if "corpus" not in given:
            yield "data.corpus: is required for an experiment; give the path of a corpus"
