"""The speaker encoders against SpeechBrain's own loader and F5-TTS's copy of UniSpeech's head."""

import shutil

import numpy as np
import pytest
import torch

from tts_audit import Audio, InputError
from tts_audit_standard.speaker_embeddings.extractors import Ecapa, WavlmEcapa


def make_noise(samples, rate=16000):
    return Audio(np.random.default_rng(samples).normal(0.02, 0.1, samples).astype("f4"), rate)


CLIPS = [make_noise(6000), make_noise(17000), make_noise(12000, 24000)]


def assert_embeddings_match(extractor, reference_model, dim):
    assert extractor.gives == "utterance"
    for clip, embedding in zip(CLIPS, extractor.load()(CLIPS), strict=True):
        with torch.no_grad():
            expected = reference_model(torch.tensor(clip.at(16000).samples)[None])
        torch.testing.assert_close(
            embedding.cpu(), expected.reshape(1, 1, dim), atol=1e-4, rtol=1e-4
        )


@pytest.fixture
def model_directory(speechbrain_directory, tmp_path):
    return shutil.copytree(speechbrain_directory, tmp_path / "copy")


def test_ecapa_matches_speechbrain_classifier(model_directory):
    from speechbrain.inference.classifiers import EncoderClassifier

    upstream = EncoderClassifier.from_hparams(str(model_directory), run_opts={"device": "cpu"})
    assert_embeddings_match(Ecapa(model=str(model_directory)), upstream.encode_batch, 12)


@pytest.mark.slow
def test_wavlm_ecapa_matches_f5_evaluation_head(unispeech):
    upstream, path = unispeech
    assert_embeddings_match(WavlmEcapa(model=path), upstream, 256)


@pytest.mark.slow
def test_speaker_encoders_embed_very_short_clip(model_directory, unispeech):
    for extractor in Ecapa(model=str(model_directory)), WavlmEcapa(model=unispeech[1]):
        assert extractor.load()([make_noise(10)])[0].isfinite().all()


def test_ecapa_never_executes_yaml(model_directory, tmp_path):
    call = f"!apply:os.mkdir [{tmp_path / 'ran'}]"
    path = model_directory / "hyperparams.yaml"
    hyperparams = path.read_text()
    path.write_text(f"{hyperparams}extra: {call}")
    Ecapa(model=str(model_directory)).load()
    path.write_text(hyperparams.replace("24", call))
    with pytest.raises(InputError) as caught:
        Ecapa(model=str(model_directory)).load()
    assert caught.value.code == "invalid_model"
    assert not (tmp_path / "ran").exists()


def test_wavlm_ecapa_rejects_checkpoint_with_objects(tmp_path):
    torch.save({"model": tmp_path}, tmp_path / "model.pth")
    with pytest.raises(InputError) as caught:
        WavlmEcapa(model=tmp_path / "model.pth").load()
    assert caught.value.code == "unreadable_checkpoint"


def test_ecapa_loads_strictly_and_fingerprints_weights(model_directory, speechbrain_directory):
    extractor = Ecapa(model=str(model_directory))
    original = Ecapa(model=str(speechbrain_directory))
    assert extractor.fingerprint() == original.fingerprint()
    state = torch.load(model_directory / "embedding_model.ckpt")
    del state["fc.conv.bias"]
    torch.save(state, model_directory / "embedding_model.ckpt")
    assert extractor.fingerprint() != original.fingerprint()
    with pytest.raises(InputError, match=r"fc\.conv\.bias") as caught:
        extractor.load()
    assert caught.value.code == "invalid_model"
    (model_directory / "embedding_model.ckpt").unlink()
    with pytest.raises(InputError, match=r"embedding_model\.ckpt") as caught:
        extractor.fingerprint()
    assert caught.value.code == "invalid_model"


@pytest.mark.parametrize("key", ["linear.bias", "feature_extract.model.encoder.layer_norm.bias"])
@pytest.mark.slow
def test_wavlm_ecapa_loads_strictly(unispeech, tmp_path, key):
    checkpoint = torch.load(unispeech[1])
    del checkpoint["model"][key]
    torch.save(checkpoint, tmp_path / "partial.pth")
    partial = WavlmEcapa(model=tmp_path / "partial.pth")
    assert partial.fingerprint() != WavlmEcapa(model=unispeech[1]).fingerprint()
    with pytest.raises(InputError, match=key.removeprefix("feature_extract.model.")) as caught:
        partial.load()
    assert caught.value.code == "invalid_model"
