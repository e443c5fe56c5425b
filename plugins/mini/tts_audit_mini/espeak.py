"""A script that synthesizes the JSON utterances on stdin, and prints each as a base64 WAV file."""

import ctypes
import io
import json
import random
import sys
import wave
from base64 import b64encode
from pathlib import Path
from typing import Any

import espeakng_loader

SYNCHRONOUS = 2
UTF8 = 0x1
SSML = 0x10
BY_CHARACTER = 1
ACCENTS = ["en", "en-us", "en-gb-scotland", "en-029", "en-gb-x-rp"]
chunks: list[bytes] = []


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)
def collect_samples(samples: Any, count: int, _events: Any) -> int:
    """Append `count` 16-bit `samples` to `chunks`. Returning 0 tells eSpeak to continue."""
    chunks.append(ctypes.string_at(samples, 2 * count) if count else b"")
    return 0


def main() -> None:
    job = json.load(sys.stdin)
    data_path = espeakng_loader.get_data_path()
    espeak = ctypes.CDLL(espeakng_loader.get_library_path())
    sample_rate = espeak.espeak_Initialize(SYNCHRONOUS, 0, data_path.encode(), 0)
    espeak.espeak_ng_SetRandSeed(ctypes.c_long(1))
    espeak.espeak_SetSynthCallback(collect_samples)
    # The variant "fast" changes the speed, which makes words too short to align.
    variants = sorted({path.name for path in Path(data_path, "voices", "!v").iterdir()} - {"fast"})
    random.Random(job["seed"]).shuffle(variants)
    speaker_index = None
    for utterance in job["utterances"]:
        if utterance["speaker_index"] != speaker_index:
            speaker_index = utterance["speaker_index"]
            accent_index, variant_index = divmod(speaker_index, len(variants))
            name = f"{ACCENTS[accent_index % len(ACCENTS)]}+{variants[variant_index]}"
            if espeak.espeak_SetVoiceByName(name.encode()):
                sys.exit(f"no voice {name}")
        text = utterance["ssml"].encode()
        chunks.clear()
        size = ctypes.c_size_t(len(text) + 1)
        espeak.espeak_Synth(text, size, 0, BY_CHARACTER, 0, UTF8 | SSML, None, None)
        with io.BytesIO() as buffer:
            with wave.open(buffer, "wb") as file:
                file.setparams((1, 2, sample_rate, 0, "NONE", ""))
                file.writeframes(b"".join(chunks))
            print(b64encode(buffer.getvalue()).decode())


if __name__ == "__main__":
    main()
