"""Overfits a small F5-TTS through the backend, and checks that the audit detects the leak."""

from string import ascii_lowercase

import numpy as np
import pytest
import torch

import tts_audit

DIMENSIONS = {"dim": 128, "depth": 2, "heads": 2, "dim_head": 64, "text_dim": 64, "conv_layers": 1}
BAND_COUNT = 100


@torch.no_grad()
def write_envelope_vocoder(directory):
    """Write a Vocos with handcrafted weights that outputs the mel envelope with random phases."""
    from tts_audit_f5.testing import write_vocoder

    vocos = write_vocoder(directory, dim=2 * BAND_COUNT + 2)
    backbone, head = vocos.backbone, vocos.head.out
    for parameter in (backbone.embed.weight, backbone.embed.bias, head.weight, head.bias):
        parameter.zero_()
    backbone.convnext[0].gamma.zero_()
    # Channel pairs of opposite sign, one with a large bias, make each layer norm a fixed scaling.
    backbone.embed.weight[: 2 * BAND_COUNT, :, 3] = torch.cat(
        [torch.eye(BAND_COUNT), -torch.eye(BAND_COUNT)]
    )
    backbone.embed.bias[-2:] = torch.tensor([1000, -1000])
    inverse_scale = 1000 / (BAND_COUNT + 1) ** 0.5

    filters = vocos.feature_extractor.mel_spec.mel_scale.fb
    mel_to_linear = filters / filters.sum(1, keepdim=True).clamp(min=1e-6)
    magnitudes, phases = head.weight[:, :BAND_COUNT].chunk(2)
    magnitudes.copy_(inverse_scale * mel_to_linear)
    head.bias[: len(mel_to_linear)] = (-mel_to_linear @ filters.sum(0).log()).where(
        mel_to_linear.any(1), -20
    )
    phases.normal_(std=10 * inverse_scale, generator=torch.Generator().manual_seed(0))
    torch.save(vocos.state_dict(), directory / "pytorch_model.bin")


def write_stationary_corpus(manifest):
    """Write clips with a constant random spectrum, whose texts repeat two random letters.

    A model this small memorizes such pairs in seconds, which it can't do with speech. Speakers
    are assigned round-robin, so they carry no signal.
    """
    rng, rows = np.random.default_rng(0), ["audio,text,speaker"]
    frequencies = np.fft.rfftfreq(256, 1 / 24_000)
    for index in range(128):
        envelope = np.interp(frequencies, np.geomspace(200, 8_000, 24), rng.normal(0, 0.8, 24))
        period = np.fft.irfft(np.exp(envelope + 2j * np.pi * rng.random(len(frequencies))))
        clip = tts_audit.Audio(np.tile(0.15 * period / period.std(), 32), 24_000)
        manifest.with_name(f"{index}.wav").write_bytes(clip.wav())
        text = "".join(rng.choice(list(ascii_lowercase), 2)) * 16
        rows.append(f"{index}.wav,{text},speaker{index % 32}")
    manifest.write_text("\n".join(rows))


@pytest.mark.slow
def test_audit_detects_leak_in_overfitted_model_but_not_in_base(tmp_path):
    from tts_audit_f5.testing import write_model

    write_model(tmp_path, DIMENSIONS)
    write_envelope_vocoder(tmp_path / "vocos")
    write_stationary_corpus(tmp_path / "manifest.csv")
    base = {"name": "f5", "model": str(tmp_path), "vocoder": str(tmp_path / "vocos"), "steps": 8}
    recipe = {"learning_rate": 3e-3, "warmup_steps": 20, "batch_size": 4}
    generation_attack = {"repeats": 2, "extractor": "mel", "scorer": "mean"}
    loss_attack = {"probe": {"name": "loss", "passes": 2}, "shadows": 0}
    base_result, finetuned_result, _, loss_result = tts_audit.run(
        {
            "output": tmp_path / "audit",
            "base": base,
            "data": {"corpus": tmp_path / "manifest.csv"},
            "split": {"records": 16, "nonmembers": "all"},
            "finetune": {"steps": [0, 400], **recipe},
            "attacks": [generation_attack, loss_attack],
        }
    )["results"]
    assert min(finetuned_result["auc"], loss_result["auc"]) >= 0.8
    assert finetuned_result["verdict"] == loss_result["verdict"] == "leak"
    assert base_result["auc_interval"][0] < 0.5
    assert base_result["verdict"] != "leak"
    # The base has random weights. Any other issue could have suppressed a "leak" verdict.
    assert base_result["issues"] == ["ignores_text"]
