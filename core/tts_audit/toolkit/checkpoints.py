"""Reads checkpoints without running any code that they hold."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tts_audit.api.errors import InputError


class _Placeholder:
    """Replaces an ignored object that was pickled with the weights."""


def read_checkpoint(path: Path, ignored: Iterable[str] = ()) -> Any:
    """Return the tensors and plain values in the torch or safetensors file `path`, on the CPU.

    `ignored` has the qualified names of classes whose objects are skipped. The file is
    memory-mapped if its format allows, so an optimizer's state is never read. Raises `InputError`
    if loading would execute code.
    """
    import torch
    from safetensors.torch import load_file

    try:
        # Detect the format by content, since files in the hub's cache have no suffix.
        with path.open("rb") as file:
            header = file.read(9)
        if header.endswith(b"{"):
            return load_file(path)
        with torch.serialization.safe_globals([(_Placeholder, name) for name in ignored]):
            return torch.load(path, "cpu", weights_only=True, mmap=header.startswith(b"PK"))
    except Exception as error:
        raise InputError(
            f"{path} is missing, damaged, or holds more than weights and would run code when "
            f"loaded ({type(error).__name__}). Copy it again, or save its tensors alone.",
            "unreadable_checkpoint",
        ) from None
