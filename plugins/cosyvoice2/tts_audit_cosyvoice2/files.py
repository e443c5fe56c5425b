"""Locates the files of the released model and the checkpoints of the official trainer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tts_audit import InputError, compute_digest, content_hash, fetch_model, read_checkpoint

if TYPE_CHECKING:
    from torch import Tensor

NETWORK_KEY_PREFIXES = {"llm": "llm_decoder.", "flow": "encoder_proj.", "hift": "f0_predictor."}
"""For each network, a key prefix that occurs only in its state dict."""
NETWORK_NAMES = tuple(NETWORK_KEY_PREFIXES)

CONFIG_FILE = "cosyvoice2.yaml"
SPEAKER_ENCODER_FILE = "campplus.onnx"
SPEECH_TOKENIZER_FILE = "speech_tokenizer_v2.onnx"
QWEN_DIRECTORY = "CosyVoice-BlankEN"
REQUIRED_FILES = (
    CONFIG_FILE,
    SPEAKER_ENCODER_FILE,
    SPEECH_TOKENIZER_FILE,
    f"{QWEN_DIRECTORY}/config.json",
)
# Qwen's own weights are excluded, because llm.pt replaces all of them.
MODEL_FILE_PATTERNS = (
    *REQUIRED_FILES,
    f"{QWEN_DIRECTORY}/*.json",
    f"{QWEN_DIRECTORY}/*.txt",
    *(f"{name}.pt" for name in NETWORK_NAMES),
)
CHECKPOINT_FILES = ("llm.pt", "flow.pt", "hift.pt", "hifigan.pt", "mp_rank_00_model_states.pt")


@dataclass(frozen=True)
class ModelFiles:
    directory: Path
    checkpoints: tuple[Path, ...]

    @classmethod
    def locate(cls, model: str, checkpoints: Sequence[Path]) -> Self:
        """Return the local files of `model`, and the files in `checkpoints`."""
        checkpoint_files = tuple(
            file for path in checkpoints for file in _list_checkpoint_files(path)
        )
        directory = fetch_model(model, MODEL_FILE_PATTERNS)
        if missing := [name for name in REQUIRED_FILES if not (directory / name).is_file()]:
            raise InputError(
                f"The model {model!r} is missing {', '.join(missing)}. Set `model` to a complete "
                "directory like the released CosyVoice2-0.5B, and `checkpoint` to a fine-tune.",
                "missing_model_file",
            )
        return cls(directory, checkpoint_files)

    def compute_fingerprint(self) -> str:
        """Return a digest of the files' content that is independent of their location."""
        model_hashes = {
            file.relative_to(self.directory).as_posix(): content_hash(file)
            for pattern in MODEL_FILE_PATTERNS
            for file in self.directory.glob(pattern)
        }
        return compute_digest(model_hashes, sorted(map(content_hash, self.checkpoints)))

    def identify_checkpoints(self) -> dict[str, Path]:
        """Return `checkpoints` by network name.

        The state dict's keys identify the network, since the trainer uses one filename for all.
        """
        checkpoints: dict[str, Path] = {}
        for file in self.checkpoints:
            keys = read_weights(file)
            names = [
                name
                for name, prefix in NETWORK_KEY_PREFIXES.items()
                if any(key.startswith(prefix) for key in keys)
            ]
            if len(names) != 1:
                raise InputError(
                    f"{file} is not a checkpoint of CosyVoice2's llm, flow or vocoder. "
                    "Set `checkpoint` to a file such as epoch_9_whole.pt.",
                    "invalid_checkpoint",
                )
            [name] = names
            first_file = checkpoints.setdefault(name, file)
            if first_file != file:
                raise InputError(
                    f"{first_file} and {file} both contain the {name}. Specify only one.",
                    "ambiguous_checkpoint",
                )
        return checkpoints

    def find_weights_files(self) -> dict[str, Path]:
        """Return each network's weights file: its checkpoint, or else the file in `directory`."""
        defaults = {name: self.directory / f"{name}.pt" for name in NETWORK_NAMES}
        return defaults | self.identify_checkpoints()


def read_weights(path: Path) -> dict[str, "Tensor"]:
    """Return the state dict in `path`, without the wrappers of any of the official trainers."""
    checkpoint = read_checkpoint(path)
    if not isinstance(checkpoint, dict):
        raise InputError(
            f"{path} contains no state dict. Use a file such as epoch_9_whole.pt.",
            "invalid_checkpoint",
        )
    state_dict = checkpoint.get("module", checkpoint)  # DeepSpeed nests it.
    return {
        str(key).removeprefix("generator."): tensor
        for key, tensor in state_dict.items()
        if key not in ("epoch", "step") and not str(key).startswith("discriminator.")
    }


def _list_checkpoint_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := [path / name for name in CHECKPOINT_FILES if (path / name).is_file()]:
        return files
    raise InputError(
        f"{path} contains none of {', '.join(CHECKPOINT_FILES)}. "
        "Set `checkpoint` to the file to audit, such as epoch_9_whole.pt.",
        "missing_model_file",
    )
