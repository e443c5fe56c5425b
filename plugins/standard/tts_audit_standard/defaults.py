"""The default settings of a config, its templates, and the hints for separate packages."""

from importlib.resources import files
from typing import TYPE_CHECKING

from tts_audit import hookimpl

if TYPE_CHECKING:
    from tts_audit import Defaults

DEFAULT_COMPONENTS = {
    "probe": "similarity",
    "query": "recitation",
    "aligner": "dtw",
    "scorer": "calibrated",
}
PLUGIN_DIRECTORIES = {
    **{name: name for name in "piper f5 xtts cosyvoice2 dpsgd noise truncation ray".split()},  # noqa: SIM905
    **dict.fromkeys(["csm", "orpheus"], "codec_lm"),
}
"""By component name: the directory under `plugins/` of the package that defines it."""


@hookimpl
def get_defaults() -> "Defaults":
    return {
        "attack": {
            "record": {**DEFAULT_COMPONENTS, "extractor": "wavlm", "repeats": 10},
            "speaker": {**DEFAULT_COMPONENTS, "extractor": "ecapa", "repeats": 5},
        },
        "uneven_repeats": {"record": {"repeats": 2, "max_repeats": 10}, "speaker": {"repeats": 2}},
        "weights_attacks": {"weights": {"probe": "loss"}, "combined": {"probe": "both"}},
        "data": {"transcriber": "whisper"},
        "quality": {"transcriber": {"name": "whisper", "model": "openai/whisper-base"}},
    }


@hookimpl
def register_install_hints() -> dict[str, str]:
    return {
        name: f"`pip install . ./plugins/{directory}` in a clone of tts-audit "
        f"(tts-audit-{directory.replace('_', '-')})"
        for name, directory in PLUGIN_DIRECTORIES.items()
    }


@hookimpl
def register_templates() -> dict[str, str]:
    directory = files("tts_audit_standard") / "templates"
    names = "checkpoint", "paper"
    return {name: (directory / f"{name}.yaml").read_text("utf-8") for name in names}
