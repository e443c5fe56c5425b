"""Finds the user's CosyVoice code, and imports it without its side effects."""

import logging
import os
import random
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Self

from tts_audit import InputError, compute_digest, content_hash

SOURCE_VARIABLE = "COSYVOICE_SOURCE"
CLONE_HINT = (
    "Run `git clone --recursive https://github.com/FunAudioLLM/CosyVoice`, and set the backend's "
    f"`source` or {SOURCE_VARIABLE} to that directory."
)


@dataclass(frozen=True)
class CosyVoiceSource:
    """The directories of the two Python packages that define the models."""

    cosyvoice: Path
    matcha: Path

    @classmethod
    def locate(cls, source_option: Path | None = None) -> Self:
        """Return the clone at `source_option`, at `SOURCE_VARIABLE` or on the import path."""
        if configured_path := source_option or os.environ.get(SOURCE_VARIABLE):
            root = Path(configured_path).expanduser().resolve()
        elif (spec := find_spec("cosyvoice")) and spec.submodule_search_locations:
            root = Path(spec.submodule_search_locations[0]).resolve().parent
        else:
            raise InputError(
                f"The backend cosyvoice2 needs CosyVoice's code. {CLONE_HINT}", "missing_source"
            )
        if not (root / "cosyvoice/llm/llm.py").is_file():
            raise InputError(f"{root} is not a clone of CosyVoice. {CLONE_HINT}", "missing_source")
        for matcha in root / "third_party/Matcha-TTS/matcha", root / "matcha":
            if matcha.is_dir():
                return cls(root / "cosyvoice", matcha)
        raise InputError(
            f"{root} is missing Matcha-TTS. Run `git submodule update --init` there.",
            "missing_source",
        )

    def compute_fingerprint(self) -> str:
        """Return a digest of the Python files in both packages."""
        file_hashes = {
            file.relative_to(package.parent).as_posix(): content_hash(file)
            for package in (self.cosyvoice, self.matcha)
            for file in package.rglob("*.py")
        }
        return compute_digest(file_hashes)

    def describe(self) -> dict[str, str]:
        """Return the path, the content hash and, if available, the git commit of the clone."""
        root = self.cosyvoice.parent
        facts = {"folder": str(root), "hash": self.compute_fingerprint()}
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", f"--git-dir={root / '.git'}", "rev-parse", "HEAD"]
            facts["commit"] = subprocess.check_output(
                command, text=True, stderr=subprocess.DEVNULL
            ).strip()
        return facts

    @contextmanager
    def import_context(self) -> Iterator[None]:
        """Make both packages importable, and undo their side effects on the process at exit.

        Import and construct upstream's classes inside this context.
        """
        _register_package("cosyvoice", self.cosyvoice)
        _register_package("matcha", self.matcha)
        # These two modules would import Matcha's whole training stack only to get a logger.
        _register_package("matcha.utils", self.matcha / "utils")
        vars(sys.modules["matcha"])["utils"] = sys.modules["matcha.utils"]
        pylogger = ModuleType("matcha.utils.pylogger")
        vars(pylogger)["get_pylogger"] = logging.getLogger
        sys.modules.setdefault(pylogger.__name__, pylogger)

        handler = logging.NullHandler()  # Makes upstream's `basicConfig(DEBUG)` a no-op.
        logging.root.addHandler(handler)
        onnx_path = os.environ.pop("onnx_path", None)  # Upstream would load another tokenizer.
        try:
            with preserve_rng_state(), warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)  # Users can't act on these.
                yield
        except ImportError as error:
            raise InputError(
                f"The CosyVoice code in {self.cosyvoice.parent} can't be imported ({error}). "
                "Install the missing package, or check out the commit in the plugin's README.",
                "source_import_failed",
            ) from error
        finally:
            logging.root.removeHandler(handler)
            if onnx_path is not None:
                os.environ["onnx_path"] = onnx_path  # noqa: SIM112


@contextmanager
def preserve_rng_state() -> Iterator[None]:
    """Restore the global RNGs at exit. Upstream reseeds and uses them when it builds a model."""
    import numpy as np
    import torch

    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _register_package(name: str, directory: Path) -> None:
    """Make `directory` importable as `name`, without its siblings or its `__init__.py`."""
    if name not in sys.modules:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(directory)]
        sys.modules[name] = module_from_spec(spec)
    loaded_directory = Path(next(iter(sys.modules[name].__path__)))
    if loaded_directory.resolve() != directory.resolve():
        raise InputError(
            f"This process has loaded {loaded_directory}, so it can't load {directory}. "
            "Use the same `source` for every cosyvoice2 backend.",
            "conflicting_sources",
        )
