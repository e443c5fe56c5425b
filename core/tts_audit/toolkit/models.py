"""Downloads pretrained models, and selects the compute device."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tts_audit.api.errors import AuditError

if TYPE_CHECKING:
    import torch

MAX_HUB_TIMEOUT = 24 * 60 * 60
"""In seconds."""

_downloads_enabled = ContextVar("downloads_enabled", default=True)


def device() -> "torch.device":
    """Return the device in `TTS_AUDIT_DEVICE`, else the first visible GPU, else the CPU."""
    import torch

    if name := os.environ.get("TTS_AUDIT_DEVICE"):
        return torch.device(name)
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.mps.is_available() else "cpu")


def gpu_has_bfloat16() -> bool:
    """Return whether `device()` is a CUDA GPU with native bfloat16."""
    import torch

    return device().type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


@contextmanager
def disable_downloads() -> Iterator[None]:
    """Restrict `fetch_model` to the local cache for the duration of the context."""
    token = _downloads_enabled.set(False)
    try:
        yield
    finally:
        _downloads_enabled.reset(token)


def fetch_model(model: str, files: Sequence[str]) -> Path:
    """Return the directory of `model`, which is a local directory or a Hugging Face model id.

    For a model id, the files that match the glob patterns `files` are downloaded. Raises
    `AuditError` if that fails.
    """
    if Path(model).is_dir():
        return Path(model)
    return _download(model, tuple(files), _downloads_enabled.get())


def limit_hub_timeouts() -> None:
    """Lower the timeouts of huggingface_hub to `MAX_HUB_TIMEOUT`. Call this before a download.

    It reads them from `HF_HUB_*_TIMEOUT`, where a huge value is the only way to say "no timeout".
    From version 2 it passes them to `epoll`, which raises `OverflowError` above 2**31 ms.
    """
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, MAX_HUB_TIMEOUT)


@cache
def _download(model: str, files: tuple[str, ...], online: bool) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class TransientProgressBar(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            # `disable=None` shows the bar on a terminal only. In a log it corrupts the next line.
            super().__init__(*args, **{**options, "leave": False, "delay": 2, "disable": None})

    limit_hub_timeouts()
    try:
        options: dict[str, Any] = {
            "tqdm_class": TransientProgressBar,
            "local_files_only": not online,
        }
        return Path(snapshot_download(model, allow_patterns=list(files), **options))
    except Exception as error:
        if not online:
            raise AuditError(
                f"The model {model!r} has not been downloaded yet.", code="not_downloaded"
            ) from error
        cause = str(error).strip().partition("\n")[0][:200]
        raise AuditError(
            f"Can't download the model {model!r} ({cause}). Check its name, your connection and "
            "your access to it, or download it elsewhere and give its directory as `model`.",
            code="download_failed",
        ) from error
