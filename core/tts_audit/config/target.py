"""Infers what `target` and `base` omit, such as a directory's checkpoints or an adapter's base."""

from collections.abc import Mapping
from dataclasses import replace
from glob import glob
from pathlib import Path
from typing import Any, get_origin

from tts_audit.api.adaptable import BASE_OPTIONS, AdaptableBackend
from tts_audit.api.backend import Backend
from tts_audit.api.errors import InputError
from tts_audit.api.registry import get_registry
from tts_audit.api.trainable import TrainableBackend
from tts_audit.config.checkpoints import (
    find_checkpoints,
    find_unaudited_weights,
    get_sort_key,
    is_trainer_directory,
    parse_step,
)
from tts_audit.config.schema import Config
from tts_audit.config.sweeps import SweepPoint
from tts_audit.toolkit.selection import read_candidate_count

WEIGHT_OPTIONS = ("checkpoint", "adapter")
MAX_NAMED_WEIGHTS = 20


def expand_target(raw: Mapping[str, Any], config_directory: Path) -> Mapping[str, Any]:
    """Return the config `raw` with its target's checkpoints listed, relative to `config_directory`.

    An adapter that names no base gets the weights of `base`, if that is the same backend.
    """
    if not isinstance(raw.get("target"), Mapping):
        return raw
    target, base = dict(raw["target"]), raw.get("base")
    for key in target.keys() & WEIGHT_OPTIONS:
        if checkpoints := _expand_option(raw, key, config_directory):
            target[key] = (
                [[name] for name in checkpoints] if _is_list_option(target, key) else checkpoints
            )
    is_same_backend = isinstance(base, Mapping) and base.get("name") == target.get("name")
    if target.get("adapter") and is_same_backend and not target.keys() & BASE_OPTIONS:
        target |= {key: raw["base"][key] for key in raw["base"].keys() & BASE_OPTIONS}
    return {**raw, "target": target}


def expand_target_objects(config: Config) -> Config:
    """Return `config` with a copy of each target for each checkpoint in its trainer's directory.

    `expand_target` does that for a mapping, so this applies to backends that are given as objects.
    """
    points = []
    for point in config.target:
        copies = []
        for option in WEIGHT_OPTIONS:
            is_expanded = option in point.sweep
            directory = getattr(point.value, option, None)
            if is_expanded or not (isinstance(directory, str | Path) and Path(directory).is_dir()):
                continue
            for path in _select_checkpoints(Path(directory), option, bool(config.data.suspects)):
                backend = point.value.model_copy(update={option: type(directory)(path)})
                copies.append(SweepPoint(backend, point.sweep | {option: str(path)}))
        points += copies or [point]
    return config.model_copy(update={"target": points})


def infer_base(config: Config) -> Config:
    """Return `config` with `base` set, if it has none and its targets are adapters of one base."""
    targets = [point.value for point in config.target]
    bases = {
        target.unadapted if isinstance(target, AdaptableBackend) and target.adapter else None
        for target in targets
    }
    if config.base or len(bases) != 1 or None in bases:
        return config
    return config.model_copy(update={"base": [SweepPoint(bases.pop(), {})]})


def inherit_training_options(config: Config) -> Config:
    """Return `config` with the `training_options` that its target sets, and its base does not.

    They decide how a clip is prepared, so the two models' losses are not comparable otherwise.
    """
    target = config.target[0].value if config.target else None
    if not isinstance(target, TrainableBackend):
        return config
    points = []
    for point in config.base:
        base = point.value
        if base.name == target.name:
            names = (target.training_options & target.model_fields_set) - base.model_fields_set
            base = base.model_copy(update={name: getattr(target, name) for name in names})
        points.append(replace(point, value=base))
    return config.model_copy(update={"base": points})


def infer_candidates(config: Config) -> Config:
    """Return `config` with `gate.candidates` set to what is recorded with its target's weights."""
    if not config.gate or config.gate.candidates:
        return config
    count = max(map(read_candidate_count, _list_audited_paths(config)), default=1)
    return config.model_copy(update={"gate": config.gate.model_copy(update={"candidates": count})})


def warn_of_unaudited_weights(config: Config, raw: Mapping[str, Any], root: Path) -> Config:
    """Return `config` with a warning that names the weights that its target leaves out.

    `raw` is the config before `expand_target`, and `root` is where its relative paths start.
    """
    audited = _list_audited_paths(config)
    names = [
        str(Path(directory.name, path.relative_to(directory)))
        for directory in _list_target_directories(raw, root)
        for path in find_unaudited_weights(directory, audited)
    ]
    if not names:
        return config
    listed = ", ".join(names[:MAX_NAMED_WEIGHTS])
    if remaining_count := len(names[MAX_NAMED_WEIGHTS:]):
        listed += f" and {remaining_count:,} more"
    warning = (
        f"The target also holds weights that were not audited as a model: {listed}. No result "
        "applies to them. To audit them, list them as `checkpoint` or `adapter`."
    )
    first, *others = config.target
    return config.model_copy(update={"target": [replace(first, warnings=(warning,)), *others]})


def infer_step(backend: Backend, sweep: Mapping[str, Any]) -> int | None:
    """Return the training step in the name that `sweep` has for the weights of `backend`."""
    for option in WEIGHT_OPTIONS:
        if name := sweep.get(f"target.{option}"):
            # A number in the name of the trainer's own directory, such as "run-2", is no step.
            is_top = any(map(is_trainer_directory, _get_paths(backend, option)))
            return None if is_top else parse_step(name)
    return None


def _expand_option(raw: Mapping[str, Any], option: str, root: Path) -> list[str]:
    """Return the checkpoints of the target's `option`, from first to last.

    The list is empty unless the option is a pattern or a trainer's directory.
    """
    if not isinstance(value := raw["target"][option], str | Path):
        return []
    path = Path(value).expanduser()
    if (directory := root / path).is_dir():
        is_claim = isinstance(raw.get("data"), Mapping) and raw["data"].get("suspects") is not None
        checkpoints = _select_checkpoints(directory, option, is_claim)
        return [str(path / checkpoint.relative_to(directory)) for checkpoint in checkpoints]
    if "*" not in str(value) or directory.exists():
        return []
    if not (matches := glob(str(path), root_dir=root)):  # noqa: PTH207
        raise InputError(f"target: nothing matches {value}; correct the pattern", "no_checkpoints")
    return sorted(matches, key=lambda name: get_sort_key(Path(name)))


def _select_checkpoints(directory: Path, option: str, is_claim: bool) -> list[Path]:
    checkpoints = find_checkpoints(directory, is_adapter=option == "adapter")
    return checkpoints[-1:] if is_claim else checkpoints  # A claim tests one model.


def _list_audited_paths(config: Config) -> set[Path]:
    return {
        path.resolve()
        for point in config.target
        for option in WEIGHT_OPTIONS
        for path in _get_paths(point.value, option)
    }


def _list_target_directories(raw: Mapping[str, Any], root: Path) -> list[Path]:
    """Return the directories that the raw config's target gives as weights."""
    specs = _flatten(raw.get("target"))
    targets = [dict(spec) for spec in specs if isinstance(spec, Mapping | Backend)]
    values = _flatten([target.get(option) for target in targets for option in WEIGHT_OPTIONS])
    paths = [root / Path(value).expanduser() for value in values if isinstance(value, str | Path)]
    return list(dict.fromkeys(path.resolve() for path in paths if path.is_dir()))


def _get_paths(backend: Backend, option: str) -> list[Path]:
    values = _flatten(getattr(backend, option, None))
    return [Path(value) for value in values if isinstance(value, str | Path)]


def _flatten(value: object) -> list[object]:
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in _flatten(item)]
    return [value]


def _is_list_option(target: Mapping[str, Any], key: str) -> bool:
    backends = get_registry().components["backend"].get(str(target.get("name")), [])
    options = (backend.model_fields.get(key) for backend in backends)
    return any(option and get_origin(option.annotation) in (list, tuple) for option in options)
