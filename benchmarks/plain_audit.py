"""The paper's record-level audit as a plain script: the baseline of audit_speed.py.

It has the same models and training loop, requests one generation at a time, and aligns with
librosa. Whisper runs at the clip's own length, and each original is encoded once.
"""

import sys
import tempfile
from pathlib import Path

import librosa
import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import gelu
from transformers import WhisperFeatureExtractor, WhisperModel

from tts_audit import Audio, Prompt, Training, create

manifest, group_size, epochs, repeats = Path(sys.argv[1]), *map(int, sys.argv[2:])
records, base = create("corpus", manifest).read().records, create("backend", "mini")
encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder
front_end = WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
speakers, rng = sorted({record.speaker for record in records}), np.random.default_rng(0)


@torch.inference_mode()
def extract_features(audio: Audio) -> np.ndarray:
    samples = audio.at(16_000).samples
    mels = front_end(samples, sampling_rate=16_000, padding="longest", return_tensors="pt")
    frames = gelu(encoder.conv2(gelu(encoder.conv1(mels.input_features)))).mT.contiguous()
    states = [frames + encoder.embed_positions.weight[: frames.shape[1]]]
    for layer in encoder.layers:
        states.append(layer(states[-1], None))
    return torch.cat([*states[:-1], encoder.layer_norm(states[-1])]).numpy()


def compute_similarity(original: np.ndarray, generated: np.ndarray) -> np.ndarray:
    layers = []
    for original_layer, generated_layer in zip(original, generated, strict=True):
        path = librosa.sequence.dtw(original_layer.T, generated_layer.T, metric="cosine")[1]
        warped = np.zeros_like(original_layer)
        np.add.at(warped, path[:, 0], generated_layer[path[:, 1]])
        layers.append(
            (original_layer * warped).sum(1)
            / np.linalg.norm(original_layer, axis=1)
            / np.linalg.norm(warped, axis=1)
        )
    return np.array(layers)


def measure_split(speaker_names: list[str]) -> tuple[list[torch.Tensor], torch.Tensor]:
    trained_speaker_records = [
        r for r in records if r.speaker in speaker_names[: len(speaker_names) // 2]
    ]
    members = list(rng.choice(trained_speaker_records, group_size, replace=False))
    candidates = [r for r in records if r.speaker in speaker_names and r not in members]
    training = Training(
        base.load_for_training(), base.recipe.model_copy(update={"epochs": epochs}), members
    )
    list(training.run())
    with tempfile.TemporaryDirectory() as directory:
        training.trainee.save(Path(directory))
        model = base.tuned(Path(directory)).load()
    sequences = []
    for record in [*members, *rng.choice(candidates, group_size, replace=False)]:
        audio = record.audio()
        original, prompt = extract_features(audio), Prompt(record.text, audio, record.text)
        similarities = np.array(
            [
                compute_similarity(original, extract_features(*model.speak(prompt, [seed])))
                for seed in range(repeats)
            ]
        )
        sequences.append(torch.tensor(np.vstack([similarities.mean(0), similarities.var(0)]).T))
    return sequences, (torch.arange(2 * group_size) < group_size).float()


def compute_logits(sequences: list[torch.Tensor]) -> torch.Tensor:
    packed = torch.nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False)
    return head(lstm(packed)[1][0][0])[:, 0]


victim, shadow = measure_split(speakers[::2]), measure_split(speakers[1::2])
lstm, head = torch.nn.LSTM(10, 32), torch.nn.Linear(32, 1)
optimizer = torch.optim.Adam([*lstm.parameters(), *head.parameters()], 5e-3)
for _ in range(30):
    for batch in torch.randperm(2 * group_size).split(32):
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(
            compute_logits([shadow[0][i] for i in batch]), shadow[1][batch]
        ).backward()
        optimizer.step()
print("AUC", roc_auc_score(victim[1], compute_logits(victim[0]).detach()))
