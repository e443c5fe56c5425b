"""Audio players and spectrograms of the most exposed recordings and their generations."""

import base64
import json
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from tts_audit import Audio, InputError, compute_power_spectra
from tts_audit_report.exhibit_index import EXHIBIT_INDEX
from tts_audit_report.html.charts import Axis, Chart

TITLES = {"original": "The original", "target": "The audited model", "base": "The base model"}
DYNAMIC_RANGE_DB = 70
MAX_COLUMNS = 600
COLORMAP = np.array([(255, 255, 255), (190, 214, 232), (42, 110, 165), (10, 22, 45)])
"""RGB stops from low to high power. The background is white, for printing."""


@dataclass(frozen=True)
class Exhibit:
    entry: dict[str, Any]
    """id, speaker, text, attack and score."""
    spectrograms: list[tuple[Chart, str]]
    """Each spectrogram, with its audio as a data URL."""
    similarity: Chart | None


def read_exhibits(directory: Path) -> list[Exhibit]:
    """Return the exhibits that index.json in `directory` lists."""
    try:
        entries = json.loads((directory / EXHIBIT_INDEX).read_bytes())
        return [_read_exhibit(directory, entry) for entry in entries]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"The recordings in {directory} are damaged. Run the audit again, or delete index.json "
            "there for a report without them.",
            "corrupt_exhibits",
        ) from error


def _read_exhibit(directory: Path, entry: dict[str, Any]) -> Exhibit:
    wavs = {
        name: (directory / Path(file).name).read_bytes() for name, file in entry["audio"].items()
    }
    audio = {name: Audio.read(wav) for name, wav in wavs.items()}
    time_axis = Axis.from_values("Seconds", [0, max(clip.seconds for clip in audio.values())])
    spectrograms = [
        (_plot_spectrogram(TITLES[name], audio[name], time_axis), _to_data_url("audio/wav", wav))
        for name, wav in wavs.items()
    ]
    traces = entry["similarity"]
    similarity = _plot_similarity(traces, audio["original"], time_axis) if traces else None
    return Exhibit(entry, spectrograms, similarity)


def _plot_spectrogram(title: str, audio: Audio, time_axis: Axis) -> Chart:
    """Return the spectrogram of `audio`, zero-padded to the exhibit's shared `time_axis`."""
    length = round(time_axis.high * audio.rate)
    samples = np.pad(audio.samples, (0, max(length - len(audio.samples), 0)))
    hop_length = max(length // MAX_COLUMNS, 1)
    power_db = 10 * np.log10(compute_power_spectra(samples, 512, hop_length) + 1e-10)
    intensity = 1 + (power_db.T[::-1] - max(power_db.max(), -30)) / DYNAMIC_RANGE_DB
    stops = np.linspace(0, 1, len(COLORMAP))
    pixels = np.stack([np.interp(intensity, stops, channel) for channel in COLORMAP.T], -1)
    frequency_axis = Axis.from_values("kHz", [0, audio.rate / 2000])
    return Chart(
        title,
        time_axis,
        frequency_axis,
        height=210,
        image=_to_data_url("image/jpeg", _encode_jpeg(pixels)),
    )


def _plot_similarity(traces: dict[str, list[float]], original: Audio, time_axis: Axis) -> Chart:
    axis = Axis.from_values("Similarity", [value for trace in traces.values() for value in trace])
    chart = Chart("Similarity to the original over time", time_axis, axis, height=210)
    for color, (name, trace) in enumerate(traces.items()):
        times = (np.arange(len(trace)) + 0.5) * original.seconds / len(trace)
        chart.add_path("trace", zip(times, trace, strict=True), color, TITLES[name])
    return chart


def _encode_jpeg(pixels: np.ndarray) -> bytes:
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels, np.uint8), "rgb24")
    codec = av.CodecContext.create("mjpeg", "w")
    codec.width = frame.width
    codec.height = frame.height
    codec.pix_fmt = "yuvj420p"
    codec.time_base = Fraction(1)
    codec.qmin = codec.qmax = 4
    return b"".join(map(bytes, codec.encode(frame) + codec.encode(None)))


def _to_data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
