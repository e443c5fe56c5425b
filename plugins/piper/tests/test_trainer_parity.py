"""Losses and speech against Piper's own data module and Lightning module."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tts_audit import Audio, InputError, Prompt, Record, create
from tts_audit_piper.alignment import find_monotonic_alignment
from tts_audit_piper.upstream import PACKAGE_NAME, import_upstream

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

TEXT = "Dr. Lee came, and left. Why?"
SILENCE_SECONDS = 0.8
SEED = 5
HYPERPARAMETERS = {
    "inter_channels": 4,
    "hidden_channels": 8,
    "filter_channels": 8,
    "n_layers": 1,
    "upsample_initial_channel": 16,
    "mos_metric": None,
}


class SmallDiscriminator(torch.nn.Conv1d):
    """Replaces 47 million parameters that affect neither the KL nor the duration loss."""

    def __init__(self, use_spectral_norm):
        super().__init__(1, 1, 1)

    def forward(self, real, generated):
        real, generated = super().forward(real), super().forward(generated)
        return [real], [generated], [[real]], [[generated]]


def fill_alignment_paths(paths, log_likelihoods, frame_counts, symbol_counts):
    """Implement the compiled function that the wheel lacks. test_alignment.py tests the search."""
    for index, (frame_count, symbol_count) in enumerate(
        zip(frame_counts, symbol_counts, strict=True)
    ):
        unpadded = log_likelihoods[index, :frame_count, :symbol_count].copy()
        paths[index, np.arange(frame_count), find_monotonic_alignment(unpadded)] = 1


@pytest.fixture
def trainer_module(monkeypatch):
    monkeypatch.setitem(
        sys.modules,
        f"{PACKAGE_NAME}.train.vits.monotonic_align.monotonic_align.core",
        SimpleNamespace(maximum_path_c=fill_alignment_paths),
    )
    module = import_upstream("train.vits.lightning")
    monkeypatch.setattr(module, "MultiPeriodDiscriminator", SmallDiscriminator)
    return module


@pytest.fixture(scope="module")
def speech_with_silence():
    corpus = create("corpus", {"format": "generated", "speakers": 1, "sentences": 2})
    speech = corpus.read().records[0].audio().at(24_000).cut(0, 1.5)
    silence = Audio(np.zeros(round(SILENCE_SECONDS * speech.rate), np.float32), speech.rate)
    return Audio.join([silence, speech, silence])


@pytest.mark.parametrize(
    ("speaker_count", "use_sdp", "trim_silence"),
    [(1, True, True), (2, True, False), (2, False, True)],
)
def test_losses_and_speech_match_trainer(
    trainer_module, speech_with_silence, tmp_path, speaker_count, use_sdp, trim_silence
):
    import lightning

    audio_path, config_path = tmp_path / "clip.wav", tmp_path / "voice.json"
    audio_path.write_bytes(speech_with_silence.wav())
    speaker_columns = ["ann|", "bob|"] if speaker_count > 1 else [""]
    rows = [f"clip.wav|{column}{TEXT}\n" for column in speaker_columns]
    (tmp_path / "list.csv").write_text("".join(rows))
    data_module = import_upstream("train.vits.dataset").VitsDataModule(
        tmp_path / "list.csv",
        tmp_path / "cache",
        "en-us",
        config_path,
        "voice",
        num_speakers=speaker_count,
        batch_size=1,
        num_test_examples=0,
        num_workers=0,
        trim_silence=trim_silence,
    )
    torch.manual_seed(0)
    model = trainer_module.VitsModel(num_speakers=speaker_count, use_sdp=use_sdp, **HYPERPARAMETERS)
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)  # The flows start as the identity.
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_steps=2,
        limit_val_batches=0,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        default_root_dir=tmp_path,
    )
    trainer.fit(model, data_module)
    model.eval()

    spec = {
        "name": "piper",
        "checkpoint": trainer.checkpoint_callback.best_model_path,
        "config": config_path,
        "trim_silence": trim_silence,
    }
    if speaker_count > 1:
        with pytest.raises(InputError, match="ann, bob"):
            create("backend", spec)
        spec["speaker"] = "bob"
    backend = create("backend", spec)
    assert backend.get_training_step() == trainer.global_step == 2
    assert ("caveat" in backend.describe()) == (speaker_count > 1)

    utterance = data_module.train_dataset.dataset[speaker_count - 1]
    batch = data_module.train_dataloader().collate_fn([utterance])
    torch.manual_seed(SEED)
    with torch.no_grad():
        *_, expected = model._compute_loss(batch)
    audio = Audio.read(audio_path)
    losses = backend.load_loss_model()(Record("clip", audio_path, TEXT), audio, SEED)
    assert len(losses["kl"]) == utterance.spec_length
    is_trimmed = utterance.spec_length * 256 / 22_050 < audio.seconds - SILENCE_SECONDS
    assert is_trimmed == trim_silence
    assert losses["kl"].mean() == pytest.approx(expected["kl"].item(), rel=1e-5)
    assert losses["duration"].item() == pytest.approx(expected["dur"].item(), rel=1e-5)

    [generation] = backend.load().speak(Prompt("Why?", audio, "").restrict_to("voice"), [0])
    voice = import_upstream("voice").PiperVoice(None, data_module.piper_config)
    symbol_ids = torch.tensor([voice.phonemes_to_ids(*voice.phonemize("Why?"))])
    with torch.no_grad():
        lengths = torch.tensor([symbol_ids.shape[1]])
        waveform = model(symbol_ids, lengths, [0, 1, 0], utterance.speaker_id).flatten()
    np.testing.assert_allclose(generation.samples, waveform / waveform.abs().max(), atol=1e-5)
