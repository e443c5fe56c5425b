"""The waveform type, with all decoding, resampling and encoding."""

import io
import wave
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import av
import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

Seconds = float
Hertz = int

MAX_RECORDING_SECONDS: Seconds = 4 * 3600
# Playlists and scripts are excluded, since they make FFmpeg open other files and URLs.
ALLOWED_CONTAINERS = "wav,w64,flac,mp3,mov,ogg,matroska,aac,aiff,caf,au,nistsphere,asf,amr,wv"


class LazyBytes(Protocol):
    """An audio source that fetches the bytes of its file on demand."""

    def __bytes__(self) -> bytes: ...
    def __hash__(self) -> int: ...


Source = Path | bytes | LazyBytes


@dataclass(frozen=True, eq=False)
class Audio:
    """A mono waveform: float32 `samples` with full scale at 1, and their sample `rate`."""

    samples: NDArray[np.float32]
    rate: Hertz

    @property
    def seconds(self) -> Seconds:
        """The duration."""
        return len(self.samples) / self.rate

    def at(self, rate: Hertz) -> "Audio":
        """Return this audio resampled to `rate`."""
        if rate == self.rate:
            return self
        return Audio(soxr.resample(self.samples, self.rate, rate), rate)

    def cut(self, start: Seconds, end: Seconds | None = None) -> "Audio":
        """Return the segment from `start` to `end`, in seconds. By default it runs to the end."""
        stop = None if end is None else round(end * self.rate)
        return Audio(self.samples[round(start * self.rate) : stop], self.rate)

    def equals(self, other: "Audio") -> bool:
        """Return whether `other` is equal up to rounding, which varies by batch and on a GPU."""
        if (self.rate, len(self.samples)) != (other.rate, len(other.samples)):
            return False
        return bool(np.std(self.samples - other.samples) <= 0.003 * np.std(self.samples))

    def wav(self) -> bytes:
        """Return the bytes of a 16-bit WAV file of this audio."""
        buffer = io.BytesIO()
        with wave.open(buffer, "wb") as file:
            file.setparams((1, 2, self.rate, 0, "NONE", ""))
            pcm = np.clip(np.round(self.samples * 32768), -32768, 32767)
            file.writeframes(pcm.astype("<i2").tobytes())
        return buffer.getvalue()

    @classmethod
    def join(cls, clips: Sequence["Audio"]) -> Self:
        """Return `clips` concatenated, at the sample rate of the first."""
        rate = clips[0].rate
        return cls(np.concatenate([clip.at(rate).samples for clip in clips]), rate)

    @classmethod
    def read(
        cls,
        source: Source,
        start: Seconds = 0,
        end: Seconds | None = None,
        longest: Seconds = MAX_RECORDING_SECONDS,
    ) -> Self:
        """Decode `source`, a file or its bytes, from `start` to `end`, and average the channels.

        The format is detected from the content. Raises `OSError` if the file can't be opened, and
        `ValueError` if it has no audio or more than `longest` seconds of it.
        """
        try:
            with (
                source.open("rb") if isinstance(source, Path) else io.BytesIO(bytes(source)) as file
            ):
                decode = _decode_pcm if _is_complete_pcm_wav(file) else _decode_with_ffmpeg
                return cls(*decode(file, start, end, longest))
        except (av.FFmpegError, soundfile.SoundFileError, IndexError):
            raise ValueError("not audio, or damaged") from None


def _is_complete_pcm_wav(file: io.BufferedIOBase) -> bool:
    """Return whether `file` is an untruncated PCM WAV. libsndfile reads those 7x as fast."""
    header, size = file.read(22), file.seek(0, io.SEEK_END)
    file.seek(0)
    expected_prefix = b"RIFF" + ((size - 8) % 2**32).to_bytes(4, "little") + b"WAVEfmt "
    return header.startswith(expected_prefix) and header[20:] in (b"\1\0", b"\3\0")


def _decode_pcm(
    file: io.BufferedIOBase, start: Seconds, end: Seconds | None, max_seconds: Seconds
) -> tuple[NDArray[np.float32], Hertz]:
    with soundfile.SoundFile(file) as sound_file:
        rate, frame_count = sound_file.samplerate, sound_file.frames
        first, last = (
            min(round(time * rate), frame_count)
            for time in (start, frame_count if end is None else end)
        )
        if not frame_count or last - first > max_seconds * rate:
            raise ValueError(f"longer than {max_seconds:g} s" if frame_count else "holds no audio")
        sound_file.seek(first)
        samples = sound_file.read(max(last - first, 0), "float32")
    return samples.mean(1) if samples.ndim > 1 else samples, rate


def _decode_with_ffmpeg(
    file: io.BufferedIOBase, start: Seconds, end: Seconds | None, max_seconds: Seconds
) -> tuple[NDArray[np.float32], Hertz]:
    # FFmpeg would spend most of a short WAV file's time looking for other formats inside it.
    options = {"format_whitelist": ALLOWED_CONTAINERS, "max_probe_packets": "1"}
    with av.open(file, "r", options=options) as container:
        stream = container.streams.audio[0]
        stream.codec_context.thread_count = 1
        stream_start = float((stream.start_time or 0) * (stream.time_base or 0))
        # Seek a second early, so that a lossy decoder has converged by `start`.
        if is_seeking := start > 1:
            container.seek(round((stream_start + start - 1) * av.time_base))
        # Converting each of a codec's short frames would take almost as long as decoding it.
        fifo = av.AudioFifo()
        chunks: list[NDArray[np.float32]] = []
        rate, first_sample, sample_count = stream.rate, 0, 0
        for frame in container.decode(stream):
            rate = frame.rate
            if is_seeking and not sample_count:
                first_sample = round(((frame.time or 0) - stream_start) * rate)
            # The FIFO rejects a gap in the timestamps.
            frame.pts = None
            fifo.write(frame)
            if fifo.samples >= 2**15:
                chunks.append(_convert_to_mono(fifo.read()))
            sample_count += frame.samples
            decoded_until = (first_sample + sample_count) / rate
            if end is not None and decoded_until >= end:
                break
            if decoded_until - start > max_seconds:
                raise ValueError(f"longer than {max_seconds:g} s")
        chunks += [_convert_to_mono(fifo.read())] if fifo.samples else []
    if not chunks:
        raise ValueError("holds no audio")
    stop = None if end is None else round(end * rate) - first_sample
    return np.concatenate(chunks)[max(round(start * rate) - first_sample, 0) : stop], rate


def _convert_to_mono(frame: Any) -> NDArray[np.float32]:
    """Return the mean of the channels of `frame`, as float32.

    PyAV's resampler is avoided, since its threads live until the next garbage collection.
    """
    raw = frame.to_ndarray()
    samples = (raw if frame.format.is_planar else raw.reshape(frame.samples, -1).T).astype("f4")
    if raw.dtype.kind != "f":
        samples = samples / 2 ** (frame.format.bits - 1) - (raw.dtype.kind == "u")
    return samples.mean(0)
