"""Finds the sets of weights in a trainer's directory, and orders them by training step."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from tts_audit.api.adaptable import ADAPTER_CONFIG_FILE, ADAPTER_WEIGHT_FILES

NUMBERED_CHECKPOINT = re.compile(r"checkpoint[-_]\d+")
LIGHTNING_CHECKPOINTS = "epoch=*.ckpt"
STEP_PATTERNS = (r"step[=_-](\d{1,12})", r"epoch=(\d{1,12})", r"(\d{1,12})\D*$")
"""In order of priority. Lightning appends metrics to a name, as in `epoch=7-val_mel=0.4312`."""
CHECKPOINT_NAME = re.compile(r"(?i)checkpoint|ckpt|epoch|step|best|last|latest|final|merged")
FINAL_NAME = re.compile(r"(?i)(?<![a-z])(last|latest|final)(?![a-z])")
WEIGHTS_FILE = re.compile(
    r"(?!\.).+\.(safetensors|bin|pt|pth|ckpt|onnx|gguf|h5|msgpack|nemo|npy|npz|pkl|pdparams)"
)
TRAINER_STATE_FILE = re.compile(
    r"training_args|optimizer|scheduler|scaler|sampler|rng_state|random_states|pretrained_"
)
"""Files with the suffix of weights, which hold no weights of a fine-tune."""
TRANSFORMERS_WEIGHTS = re.compile(r"model.*\.safetensors|pytorch_model.*\.bin")


def find_checkpoints(directory: Path, is_adapter: bool) -> list[Path]:
    """Return the checkpoints to audit in a trainer's `directory`, from first to last.

    `directory` itself is last if it holds weights. The list is empty if no subdirectory is a
    checkpoint, since `directory` is then one model. With `is_adapter`, adapters are searched for.
    """
    subdirectories = _list_subdirectories(directory)
    numbered = [path for path in subdirectories if NUMBERED_CHECKPOINT.fullmatch(path.name)]
    if not (is_adapter or numbered) and (files := _find_lightning_checkpoints(directory)):
        return files
    named = [
        path
        for path in subdirectories
        if CHECKPOINT_NAME.search(path.name) and path not in numbered
    ]
    formats = {_get_format(file) for path in numbered or named for file in _list_weights(path)}

    def is_checkpoint(path: Path) -> bool:
        if (path / ADAPTER_CONFIG_FILE).is_file():
            return is_adapter and any((path / name).is_file() for name in ADAPTER_WEIGHT_FILES)
        return not is_adapter and any(
            _get_format(file) in formats or TRANSFORMERS_WEIGHTS.fullmatch(file.name)
            for file in _list_weights(path)
        )

    checkpoints = sorted([*numbered, *filter(is_checkpoint, named)], key=get_sort_key)
    # Without numbered checkpoints, weights at the top are kept whatever their format.
    accepts_any_format = not (numbered or is_adapter)
    has_top_model = is_checkpoint(directory) or (accepts_any_format and _list_weights(directory))
    return [*checkpoints, directory] if checkpoints and has_top_model else checkpoints


def find_unaudited_weights(directory: Path, audited: Collection[Path]) -> Iterator[Path]:
    """Yield the weights in `directory` that are no part of the `audited` files and directories.

    `directory` and `audited` are resolved paths.
    A subdirectory in which nothing is audited is yielded in place of its files.
    """
    if directory not in audited:
        yield from (file for file in _list_weights(directory) if file.resolve() not in audited)
    for subdirectory in _list_subdirectories(directory):
        if subdirectory.resolve() in audited:
            continue
        if any(path.is_relative_to(subdirectory) for path in audited):
            yield from find_unaudited_weights(subdirectory, audited)
        elif any(_is_weights_file(path) for path in subdirectory.rglob("*")):
            yield subdirectory


def is_trainer_directory(path: Path) -> bool:
    """Return whether `path` is a directory that has several checkpoints in it."""
    return path.is_dir() and bool(find_checkpoints(path, (path / ADAPTER_CONFIG_FILE).is_file()))


def parse_step(name: object) -> int | None:
    """Return the step or epoch in a checkpoint's `name`, or None for a name such as `final-v2`."""
    stem = Path(str(name)).stem
    if FINAL_NAME.search(stem):
        return None
    matches = (re.search(pattern, stem) for pattern in STEP_PATTERNS)
    return next((int(match[1]) for match in matches if match), None)


def get_sort_key(path: Path) -> tuple[bool, bool, int, str]:
    """Return a key that sorts by step, then the names with no step, then those of final weights."""
    step = parse_step(path)
    return bool(FINAL_NAME.search(path.stem)), step is None, step or 0, str(path)


def _find_lightning_checkpoints(directory: Path) -> list[Path]:
    """Return the .ckpt files of each directory in which Lightning has saved an epoch.

    Return none if `directory` has weights of another format, since it is then one model.
    """
    if any(file.suffix != ".ckpt" for file in _list_weights(directory)):
        return []
    parents = {path.parent for path in directory.rglob(LIGHTNING_CHECKPOINTS)}
    return sorted((path for parent in parents for path in parent.glob("*.ckpt")), key=get_sort_key)


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(
        path for path in directory.iterdir() if path.is_dir() and not path.name.startswith(".")
    )


def _list_weights(directory: Path) -> list[Path]:
    return sorted(filter(_is_weights_file, directory.glob("*")))


def _is_weights_file(path: Path) -> bool:
    is_candidate = WEIGHTS_FILE.fullmatch(path.name) and not TRAINER_STATE_FILE.match(path.name)
    return bool(is_candidate) and path.is_file()


def _get_format(file: Path) -> str:
    """Return the first word of the name, which a trainer keeps for all steps and shards."""
    return re.split(r"[-_.\d]", file.name)[0]
