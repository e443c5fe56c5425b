"""The frame-level extractors, against transformers and librosa."""

from concurrent.futures import ThreadPoolExecutor

import librosa
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tts_audit import Audio, AuditError, create, device
from tts_audit_standard.extractors import encoders
from tts_audit_standard.model_loading import fetch_model_files

MODEL_TYPES = ["wavlm", "wav2vec2"]


def make_noise(seconds, seed=0):
    samples = np.random.default_rng(seed).normal(0, 0.1, int(16_000 * seconds))
    return Audio(samples.astype(np.float32), 16_000)


@pytest.mark.parametrize("name", MODEL_TYPES)
@pytest.mark.parametrize("large", [True, False])
def test_waveform_encoder_matches_library_in_every_layer(save_tiny_model, name, large):
    model, processor, spec = save_tiny_model(name, large)
    clips = [make_noise(0.5), make_noise(0.6, 1), make_noise(0.5, 2)]
    encoder = create("extractor", spec).load()
    results = [encoder(clips)]
    if encoder.can_pad:  # As on a GPU.
        waveforms = [torch.tensor(clip.samples) for clip in clips]
        padded = torch.nn.utils.rnn.pad_sequence(waveforms, batch_first=True)
        results.append(
            encoder.encode(padded.to(device()), [len(waveform) for waveform in waveforms])
        )
    for index, clip in enumerate(clips):
        inputs = processor(clip.samples, sampling_rate=16_000, return_tensors="pt")
        output = model(**inputs, output_hidden_states=True)
        expected = torch.cat([*output.hidden_states[1:3], output.last_hidden_state])
        for features in results:
            torch.testing.assert_close(features[index].cpu(), expected, atol=1e-4, rtol=1e-3)
    assert encoder.can_pad == large
    half = create("extractor", spec | {"precision": "auto"}).load()(clips)[0]
    assert torch.cosine_similarity(half.float(), results[0][0], -1).mean() > 0.99


def test_encoder_is_thread_safe(save_tiny_model):
    encoder = create("extractor", save_tiny_model()[2]).load()
    batches = [[make_noise(0.3 + 0.01 * seed, seed)] for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        concurrent = list(pool.map(encoder, batches))
    torch.testing.assert_close(concurrent, list(map(encoder, batches)))


def test_extractor_rejects_missing_weights_and_wrong_architecture(save_tiny_model, tmp_path):
    *_, spec = save_tiny_model()
    with pytest.raises(AuditError, match="wavlm model, not wav2vec2") as caught:
        create("extractor", spec | {"name": "wav2vec2"}).load()
    assert caught.value.code == "invalid_model"
    original_fingerprint = create("extractor", spec).fingerprint()
    weights = load_file(tmp_path / "model.safetensors")
    del weights["encoder.layer_norm.weight"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    assert create("extractor", spec).fingerprint() != original_fingerprint
    with pytest.raises(AuditError, match=r"encoder\.layer_norm\.weight") as caught:
        create("extractor", spec).load()
    assert caught.value.code == "invalid_model"


@pytest.mark.slow
def test_whisper_keeps_clip_length_and_matches_library_at_30_seconds():
    import transformers

    extractor = create("extractor", {"name": "whisper", "precision": "full"})
    clip = make_noise(30)
    whole, short, long = extractor.load()([clip, make_noise(1), make_noise(31)])
    assert (short.shape, long.shape) == ((5, 50, 384), (5, 1550, 384))
    directory = fetch_model_files(extractor.model)[0].parent
    processor = transformers.AutoFeatureExtractor.from_pretrained(directory)
    library_encoder = transformers.AutoModel.from_pretrained(directory).encoder
    mels = processor(clip.samples, sampling_rate=16_000, return_tensors="pt").input_features
    with torch.no_grad():
        output = library_encoder(mels, output_hidden_states=True)
    expected = torch.cat([*output.hidden_states[:4], output.last_hidden_state])
    torch.testing.assert_close(whole, expected, atol=1e-2, rtol=1e-3)
    (half,) = create("extractor", "whisper").load()([make_noise(1)])
    assert torch.cosine_similarity(half.float(), short, -1).mean() > 0.999


def test_mel_and_mfcc_match_librosa():
    clip = make_noise(0.5)
    power = librosa.feature.melspectrogram(
        y=clip.samples, sr=16_000, n_fft=512, hop_length=320, n_mels=80, htk=True, norm=None
    )
    levels = np.log(power) - np.log(power).mean()
    for name, expected in {"mel": levels, "mfcc": librosa.feature.mfcc(S=levels)}.items():
        (actual,) = create("extractor", name).load()([clip])
        np.testing.assert_allclose(actual[0], expected.T, atol=2e-3)


@pytest.mark.parametrize("name", ["mel", "mfcc", "contours"])
def test_spectral_features_are_gain_invariant(name):
    clip = make_noise(0.5)
    loud, quiet = create("extractor", name).load()([clip, Audio(clip.samples / 1000, clip.rate)])
    torch.testing.assert_close(quiet, loud, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_released_wav2vec2_is_accurate_in_half_precision():
    encoder = create("extractor", "wav2vec2").load()
    (features,) = encoder([make_noise(1)])
    assert features.shape == (12, 49, 768)
    assert features.isfinite().all()
    corpus = create("corpus", {"format": "generated", "speakers": 1, "sentences": 1})
    speech = [corpus.read().records[0].audio()]
    (full,) = create("extractor", {"name": "wav2vec2", "precision": "full"}).load()(speech)
    (half,) = encoder(speech)
    assert ((half - full).norm(dim=-1) / full.norm(dim=-1)).mean(1).max() < 0.04


@pytest.mark.slow
def test_encoder_falls_back_to_float32_on_half_precision_error(monkeypatch):
    from tts_audit_standard.extractors import whisper

    monkeypatch.setattr(encoders, "select_half_dtype", lambda: torch.bfloat16)
    assert create("extractor", "whisper").load().dtype == torch.bfloat16
    pack = whisper.pack_linears

    def pack_with_overflow(model):
        if (weight := model.layers[1].fc1.weight).dtype == torch.bfloat16:
            weight.data *= 1e30
        pack(model)

    monkeypatch.setattr(whisper, "pack_linears", pack_with_overflow)
    assert create("extractor", "whisper").load().dtype == torch.float32


@pytest.mark.slow
def test_encoder_raises_on_parity_mismatch(monkeypatch):
    monkeypatch.setattr("tts_audit_standard.extractors.whisper.gelu", torch.relu)
    with pytest.raises(AuditError) as caught:
        create("extractor", "whisper").load()
    assert caught.value.code == "parity_mismatch"
