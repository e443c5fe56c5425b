"""Locates the files of a Piper voice, and reads its JSON config."""

import json
import operator
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, TypeAdapter, ValidationInfo

from tts_audit import InputError, InputPath, content_hash, fetch_model, read_text

HUB_REPOSITORY = "rhasspy/piper-voices"
VOICE_NAME_PATTERN = re.compile(
    r"(?P<locale>(?P<language>[a-z]{2,3})_[A-Z]{2})-(?P<voice>\w+)-(?P<quality>\w+)"
)
ONNX_SUFFIX = ".onnx"
CONFIG_SUFFIX = ".onnx.json"
MAX_CONFIG_BYTES = 2**22


def _validate_model(model: str, info: ValidationInfo) -> str:
    """Return `model` if it is a hub voice name, or else the resolved path of its .onnx file."""
    if VOICE_NAME_PATTERN.fullmatch(model):
        return model
    if not model.endswith(ONNX_SUFFIX):
        raise ValueError(
            f"give a voice of {HUB_REPOSITORY}, such as en_US-ljspeech-medium, or the path of an "
            ".onnx file; for a .ckpt file, use `checkpoint` instead of `model`"
        )
    path = TypeAdapter(InputPath).validate_python(model, context=info.context)
    if not Path(f"{path}.json").is_file():
        raise ValueError(f"{path}.json is missing; copy the voice's config there, under that name")
    return str(path)


VoiceNameOrPath = Annotated[str, BeforeValidator(str), AfterValidator(_validate_model)]


def resolve_voice_file(model: str, suffix: str) -> Path:
    """Return the path of the file of `model` that ends in `suffix`. Download it for a hub voice."""
    match = VOICE_NAME_PATTERN.fullmatch(model)
    if not match:
        return Path(model.removesuffix(ONNX_SUFFIX) + suffix)
    directory = "{language}/{locale}/{voice}/{quality}".format(**match.groupdict())
    relative_path = f"{directory}/{model}{suffix}"
    path = fetch_model(HUB_REPOSITORY, [relative_path]) / relative_path
    if not path.exists():
        raise InputError(
            f"{HUB_REPOSITORY} has no voice {model!r}. Check the name, or give an .onnx file.",
            "unknown_voice",
        )
    return path


def find_voice_config(checkpoint: Path) -> Path:
    """Return the voice config in the directory of `checkpoint`.

    Raises `InputError` if there is none, or if there are several that differ.
    """
    paths = sorted(filter(_is_voice_config, checkpoint.parent.glob("*.json")))
    if len(set(map(content_hash, paths))) == 1:
        return paths[0]
    names = ", ".join(path.name for path in paths)
    found = f"different voice configs ({names})" if paths else "no voice config"
    raise InputError(
        f"config: {checkpoint.parent} has {found}, and a checkpoint does not contain one. Set "
        "`config` to the JSON file that the trainer wrote to its `--data.config_path`.",
        "invalid_config",
    )


def _is_voice_config(path: Path) -> bool:
    try:
        return path.is_file() and "phoneme_id_map" in read_voice_config(path)
    except InputError:
        return False


def read_voice_config(path: Path) -> dict[str, Any]:
    """Return the parsed JSON config at `path`. Raise `InputError` if it is malformed."""
    try:
        voice_config = json.loads(read_text(path, MAX_CONFIG_BYTES))
        # Raises unless both fields exist and are integers.
        operator.index(voice_config["num_speakers"] + voice_config["audio"]["sample_rate"])
    except (ValueError, LookupError, TypeError):
        raise InputError(
            f"{path} is not the config of a Piper voice. Replace it.", "invalid_model_config"
        ) from None
    return voice_config


def get_speaker_id(voice_config: dict[str, Any], speaker: str | None) -> int | None:
    """Return the ID of `speaker` in `voice_config`, or None for a single-speaker voice.

    Raises `InputError` for an unknown speaker, which Piper would replace with its first one.
    """
    speaker_count = voice_config["num_speakers"]
    speaker_ids = voice_config.get("speaker_id_map") or {}
    if speaker in speaker_ids:
        return speaker_ids[speaker]
    if speaker is None and speaker_count <= 1:
        return None
    # Corpora such as LibriTTS have numeric speaker names, which must not be read as indices.
    accepts_index = speaker_count > 1 and not any(name.isdecimal() for name in speaker_ids)
    if accepts_index and speaker and speaker in map(str, range(speaker_count)):
        return int(speaker)
    if speaker_count <= 1:
        raise InputError(
            "speaker: this Piper voice has one speaker only; remove `speaker`", "unknown_speaker"
        )
    known_names = ", ".join(list(speaker_ids)[:10]) + (", ..." if len(speaker_ids) > 10 else "")
    problem = f"has no speaker {speaker!r}" if speaker else f"has {speaker_count} speakers"
    choices = known_names or f"0 to {speaker_count - 1}"
    raise InputError(
        f"speaker: this Piper voice {problem}; choose from {choices}", "unknown_speaker"
    )
