"""Times the steps around the models, at the paper's size, each against a plain baseline."""

import csv
import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
from common import create_parser, measure_best_time, measure_command, measure_time, print_table
from sklearn.metrics import roc_auc_score, roc_curve

import tts_audit
from tts_audit.statistics.labeled_scores import LabeledScores
from tts_audit.statistics.rates import compute_rates

parser = create_parser(__doc__)
parser.add_argument("--clips", type=int, default=44_000)
options = parser.parse_args()
rng = np.random.default_rng(0)
rows = []

speakers = np.repeat(np.arange(100), 1000)
member = (speakers < 50) & (rng.random(100_000) < 0.5)
sample = LabeledScores(rng.normal(size=100_000) + member, member, speakers)


def resample_with_sklearn() -> None:
    sample_weight = np.bincount(rng.integers(100, size=100), minlength=100)[speakers]
    roc_auc_score(member, sample.scores, sample_weight=sample_weight)
    roc_curve(member, sample.scores, sample_weight=sample_weight)


seconds = measure_best_time(lambda: compute_rates(sample), 2)
baseline_seconds = 1000 * measure_best_time(resample_with_sklearn)
rows.append(
    ["1,000 resamples of 100,000 scores", seconds, "scikit-learn in a loop", baseline_seconds]
)

records = tts_audit.create("corpus", options.speech).read().records
mini = tts_audit.create("backend", "mini")


def time_epoch(*defenses: tts_audit.TrainingDefense) -> float:
    recipe = mini.recipe.model_copy(update={"epochs": 3})
    training = tts_audit.Training(mini.load_for_training(), recipe, records[:256])
    for defense in defenses:
        defense.adapt(training)
    return measure_time(lambda: list(training.run())) / 3


dpsgd = tts_audit.create("defense", "dpsgd")
epoch_seconds = [(time_epoch(dpsgd), time_epoch()) for _ in range(3)]
dpsgd_seconds, ordinary_seconds = np.min(epoch_seconds, axis=0)
rows.append(["An epoch of DP-SGD, 256 clips", dpsgd_seconds, "an ordinary epoch", ordinary_seconds])


def decode_files(read_file: Callable[[Path], object], paths: list[Path]) -> None:
    for path in paths:
        read_file(path)


# Each clip is spliced from nine recordings, so that no two are copies.
directory = options.output.resolve() / "steps"
shutil.rmtree(directory, ignore_errors=True)
directory.mkdir(parents=True)
pieces = [record.audio().at(16_000).cut(0.8, 1.2).samples for record in records[:1000]]
with (directory / "corpus.csv").open("w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["audio", "text", "speaker"])
    for index in range(options.clips):
        piece_indices = rng.integers(len(pieces), size=9)
        segments = [pieces[i][: rng.integers(3200, 6400)] for i in piece_indices]
        samples = np.concatenate(segments)
        (directory / f"{index}.wav").write_bytes(tts_audit.Audio(samples, 16_000).wav())
        writer.writerow([f"{index}.wav", "some words", index % 110])
(directory / "audit.yaml").write_text(
    json.dumps({"base": "mini", "data": {"corpus": "corpus.csv"}})
)
paths = [*directory.glob("*.wav")]
decode_seconds = measure_time(lambda: decode_files(soundfile.read, paths))
for title in (f"`check` on {options.clips:,} clips", "A second `check`"):
    check_seconds = measure_command("tts-audit", "check", "--quick", directory / "audit.yaml")[0]
    rows.append([title, check_seconds, "decoding them alone", decode_seconds])
seconds = measure_best_time(lambda: decode_files(tts_audit.Audio.read, paths[:2000]))
baseline_seconds = measure_best_time(lambda: decode_files(soundfile.read, paths[:2000]))
rows.append(["Decoding 2,000 PCM WAV files", seconds, "soundfile", baseline_seconds])
shutil.rmtree(directory)

print_table(
    ["Step", "Seconds", "Baseline", "Seconds", "Ours over theirs"],
    ([step, f"{a:.2f}", baseline, f"{b:.2f}", f"{a / b:.2f}"] for step, a, baseline, b in rows),
)
