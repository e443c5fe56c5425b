"""Converts text and audio to network inputs, without text normalization, logging or file output."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor
from torch.nn.functional import pad
from torchaudio.compliance import kaldi
from torchaudio.transforms import Resample
from whisper import log_mel_spectrogram

from tts_audit import Audio, Hertz, InputError, Unusable
from tts_audit_cosyvoice2.config import build_from_config
from tts_audit_cosyvoice2.files import CONFIG_FILE, SPEAKER_ENCODER_FILE, SPEECH_TOKENIZER_FILE
from tts_audit_cosyvoice2.limits import REFERENCE_LIMITS
from tts_audit_cosyvoice2.networks import load_tokenizer

SAMPLE_RATE = 24000
ENCODER_SAMPLE_RATE = 16000
"""The input rate of the speech tokenizer and the speaker encoder."""
SAMPLES_PER_TOKEN = 960
FRAMES_PER_TOKEN = 2
MAX_TEXT_TOKENS = 200

_get_resampler = lru_cache(8)(Resample)


@dataclass(frozen=True)
class PromptFeatures:
    """The features of a clip. `mel` has exactly `FRAMES_PER_TOKEN` frames per speech token."""

    speech_tokens: Tensor
    mel: Tensor
    speaker_embedding: Tensor


class Frontend:
    def __init__(self, model_directory: Path) -> None:
        onnxruntime.disable_telemetry_events()
        self._tokenizer = load_tokenizer(model_directory)
        self._compute_mel = build_from_config(model_directory / CONFIG_FILE, "feat_extractor")
        self._speaker_encoder = _load_onnx_session(model_directory / SPEAKER_ENCODER_FILE)
        self._speech_tokenizer = _load_onnx_session(model_directory / SPEECH_TOKENIZER_FILE)

    def tokenize_text(self, text: str) -> Tensor:
        """Return the token ids of `text`, unnormalized as in training.

        Upstream's normalizer would make the text differ from the reference's transcript.
        """
        if not text.strip():
            raise Unusable("no text")
        tokens = self._tokenizer.encode(text, allowed_special="all")
        if len(tokens) > MAX_TEXT_TOKENS:
            raise Unusable(f"more than {MAX_TEXT_TOKENS} text tokens")
        return torch.tensor(tokens)

    def extract_features(self, audio: Audio, *, training: bool = False) -> PromptFeatures:
        """Return the features of `audio`. With `training`, scale and pad it like the trainer."""
        if audio.rate < ENCODER_SAMPLE_RATE:
            raise Unusable("sampled below 16 kHz")
        if reason := REFERENCE_LIMITS.find_violation(audio.seconds, ""):
            raise Unusable(reason)
        encoder_waveform = _resample_audio(audio, ENCODER_SAMPLE_RATE)
        waveform = _resample_audio(audio, SAMPLE_RATE)
        if training:
            waveform = waveform / waveform.abs().max().clamp(min=1)
            waveform = pad(waveform, (0, -waveform.numel() % SAMPLES_PER_TOKEN))
        mel = self._compute_mel(waveform)[0].T

        log_mel = log_mel_spectrogram(encoder_waveform, n_mels=128).numpy()
        log_mel_lengths = np.array([log_mel.shape[2]], np.int32)
        speech_tokens = _run_onnx_session(self._speech_tokenizer, log_mel, log_mel_lengths)

        fbank = kaldi.fbank(
            encoder_waveform, num_mel_bins=80, dither=0, sample_frequency=ENCODER_SAMPLE_RATE
        )
        centered_fbank = fbank - fbank.mean(0)
        speaker_embedding = _run_onnx_session(self._speaker_encoder, centered_fbank[None].numpy())

        token_count = min(len(speech_tokens), len(mel) // FRAMES_PER_TOKEN)
        return PromptFeatures(
            speech_tokens[:token_count].long(),
            mel[: FRAMES_PER_TOKEN * token_count],
            speaker_embedding,
        )


def _resample_audio(audio: Audio, rate: Hertz) -> Tensor:
    """Return `[1, samples]` at `rate`, by upstream's resampler: the filter affects the tokens."""
    return _get_resampler(audio.rate, rate)(torch.tensor(audio.samples, dtype=torch.float32)[None])


def _load_onnx_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(
            f"{path} is not a valid ONNX model. Copy it again.", "invalid_onnx_model"
        ) from error


def _run_onnx_session(session: onnxruntime.InferenceSession, *inputs: np.ndarray) -> Tensor:
    """Return the flattened first output of `session` for the positional `inputs`."""
    input_names = [node.name for node in session.get_inputs()]
    outputs = session.run(None, dict(zip(input_names, inputs, strict=True)))
    return torch.from_numpy(outputs[0]).flatten()
