"""Reads the Lightning checkpoints of Piper's trainer, without importing Lightning."""

import ast
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import torch
from pydantic import BaseModel, BeforeValidator, PositiveInt, ValidationError

from tts_audit import InputError, read_checkpoint

GENERATOR_PREFIX = "model_g."
SYMBOL_EMBEDDING_KEY = "enc_p.emb.weight"
PICKLED_PATH_CLASSES = [
    f"{module}.{name}"
    for module in ("pathlib", "pathlib._local")  # Python 3.13 pickles the second name.
    for name in ("PosixPath", "WindowsPath", "PurePosixPath", "PureWindowsPath")
]
"""The original trainer saves its command-line arguments, some of which are paths."""
PICKLED_ARGUMENT_CLASSES = ["argparse.Namespace", "jsonargparse._namespace.Namespace"]


def _parse_literal(value: Any) -> Any:
    """Return `value`, parsed if it is a string. The trainer accepts a tuple as its source text."""
    try:
        return ast.literal_eval(value) if isinstance(value, str) else value
    except SyntaxError:
        raise ValueError("not a Python literal") from None


Sizes = Annotated[tuple[PositiveInt, ...], BeforeValidator(_parse_literal)]


class Architecture(BaseModel):
    """The hyperparameters that `SynthesizerTrn` takes under the same names."""

    inter_channels: PositiveInt
    hidden_channels: PositiveInt
    filter_channels: PositiveInt
    n_heads: PositiveInt
    n_layers: PositiveInt
    kernel_size: PositiveInt
    resblock: str | int
    resblock_kernel_sizes: Sizes
    resblock_dilation_sizes: Annotated[tuple[Sizes, ...], BeforeValidator(_parse_literal)]
    upsample_rates: Sizes
    upsample_initial_channel: PositiveInt
    upsample_kernel_sizes: Sizes
    use_sdp: bool


class SpectrogramSettings(BaseModel):
    """The hyperparameters of the linear spectrogram that the posterior encoder takes."""

    sample_rate: PositiveInt
    filter_length: PositiveInt
    hop_length: PositiveInt
    win_length: PositiveInt


@dataclass(frozen=True)
class Checkpoint:
    """The parts of a checkpoint that an audit uses. The tensors are memory-mapped."""

    path: Path
    architecture: Architecture
    spectrogram: SpectrogramSettings
    generator_state: dict[str, torch.Tensor]
    global_step: int | None

    @property
    def symbol_count(self) -> int:
        return len(self.generator_state[SYMBOL_EMBEDDING_KEY])

    @property
    def speaker_count(self) -> int:
        embedding = self.generator_state.get("emb_g.weight")
        return 1 if embedding is None else len(embedding)

    @property
    def speaker_channel_count(self) -> int:
        """The trainer's `gin_channels`, whose value it replaces if there are several speakers."""
        projection = self.generator_state.get("dec.cond.weight")
        return 0 if projection is None else projection.shape[1]

    def validate_voice_config(self, voice_config: dict[str, Any], config_path: Path) -> None:
        """Raise `InputError` if `voice_config`, read from `config_path`, is another voice's."""
        comparisons = [
            ("sample_rate", voice_config["audio"]["sample_rate"], self.spectrogram.sample_rate),
            ("num_speakers", max(voice_config["num_speakers"], 1), self.speaker_count),
            ("num_symbols", voice_config.get("num_symbols"), self.symbol_count),
        ]
        for name, configured, trained in comparisons:
            if configured != trained:
                raise InputError(
                    f"{config_path} has {name}={configured}, but {self.path} has {trained}. "
                    "Set `config` to the JSON file that the trainer wrote for this checkpoint.",
                    "checkpoint_mismatch",
                )


def read_piper_checkpoint(path: Path) -> Checkpoint:
    """Return the checkpoint at `path`. Raise `InputError` if it is unsafe or not Piper's."""
    # A pure path has no I/O methods, and can be constructed on every operating system.
    path_globals: list[Any] = [(PurePosixPath, name) for name in PICKLED_PATH_CLASSES]
    with torch.serialization.safe_globals(path_globals):
        content = read_checkpoint(path, ignored=PICKLED_ARGUMENT_CLASSES)

    state = content.get("state_dict") if isinstance(content, dict) else None
    if not isinstance(state, dict) or GENERATOR_PREFIX + SYMBOL_EMBEDDING_KEY not in state:
        raise _build_format_error(path, "it has no `model_g` in `state_dict`")
    hyperparameters = content.get("hyper_parameters", {})
    try:
        architecture = Architecture.model_validate(hyperparameters)
        spectrogram = SpectrogramSettings.model_validate(hyperparameters)
    except ValidationError as error:
        key = ".".join(map(str, ("hyper_parameters", *error.errors()[0]["loc"][:1])))
        raise _build_format_error(path, f"`{key}` is missing or invalid") from None

    generator_state = {
        key.removeprefix(GENERATOR_PREFIX): tensor
        for key, tensor in state.items()
        if key.startswith(GENERATOR_PREFIX)
    }
    step = content.get("global_step")
    global_step = step if isinstance(step, int) else None
    return Checkpoint(path, architecture, spectrogram, generator_state, global_step)


def _build_format_error(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} is not a checkpoint of Piper's trainer: {cause}. Set `checkpoint` to an "
        "unmodified .ckpt file from the trainer.",
        "checkpoint_mismatch",
    )
