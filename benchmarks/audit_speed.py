"""Measures an audit against a plain script, its scaling, its overhead and half precision."""

import csv
import json
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from functools import wraps
from pathlib import Path

import torch
from common import create_parser, measure_command, print_table

import tts_audit

EPOCHS, REPEATS = 10, 10
parser = create_parser(__doc__)
parser.add_argument("--records", type=int, default=60, help="members in the timed comparison")
parser.add_argument("--comparison-only", action="store_true", help="print only the first table")
options = parser.parse_args()
directory = options.output.resolve() / "speed"
shutil.rmtree(directory, ignore_errors=True)
directory.mkdir(parents=True)
all_records = tts_audit.create("corpus", options.speech).read().records


def write_config(name: str, member_count: int, repeats: int | None = REPEATS) -> Path:
    """Write an experiment's config and corpus, and return the config's path.

    The corpus has 8 clips for each of `member_count`, of which the paper's split uses half. If
    `repeats` is None, the attack is the default one.
    """
    paper_settings = {"scorer": "lstm", "repeats": repeats} if repeats else {}
    rows = [(r.source, r.text, r.speaker) for r in all_records[: 8 * member_count + 80]]
    with (directory / f"{name}.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("audio", "text", "speaker"), *rows])
    settings = {
        "output": name,
        "base": "mini",
        "data": {"corpus": f"{name}.csv"},
        "split": {"records": member_count},
        "finetune": {"epochs": EPOCHS},
        "attacks": [{"extractor": {"name": "whisper"}, **paper_settings}],
        "controls": False,
    }
    shutil.rmtree(directory / name, ignore_errors=True)
    (path := directory / f"{name}.yaml").write_text(json.dumps(settings))
    return path


def profile_audit(path: Path) -> dict[str, float]:
    """Return the CPU seconds of each part of the audit at `path`.

    Torch runs on one thread, so that `thread_time` covers the whole of each call.
    """
    from tts_audit.data import audio_scan
    from tts_audit_mini.synthesis import MiniSynthesizer
    from tts_audit_standard.aligners import Dtw
    from tts_audit_standard.extractors.encoders import LayerEncoder
    from tts_audit_standard.scorers.lstm import Lstm

    calls: list[tuple[str, float]] = []

    def instrument_method(part: str, owner: object, method: str) -> None:
        @wraps(original := getattr(owner, method))
        def timed_call(*args: object, **kwargs: object) -> object:
            start_time = time.thread_time()
            result = original(*args, **kwargs)
            calls.append((part, time.thread_time() - start_time))
            return result

        setattr(owner, method, timed_call)

    instrument_method("Fine-tuning", tts_audit.Training, "_run_optimizer_step")
    instrument_method("Generating", MiniSynthesizer, "speak")
    instrument_method("Whisper", LayerEncoder, "__init__")
    instrument_method("Whisper", LayerEncoder, "__call__")
    instrument_method("DTW", Dtw, "align")
    instrument_method("The LSTM", Lstm, "score")
    instrument_method("Decoding the corpus", tts_audit.Record, "audio")
    instrument_method("Computing audio statistics", audio_scan, "compute_audio_stats")
    torch.set_num_threads(1)
    start_time = time.process_time()
    tts_audit.run(path)
    total = time.process_time() - start_time
    part_seconds = defaultdict[str, float](float)
    for part, seconds in calls:
        part_seconds[part] += seconds
    remainder = total - sum(part_seconds.values())
    part_seconds["The rest: the store, planning, statistics, the report"] = remainder
    return part_seconds


def measure_aucs(path: Path, precision: str) -> list[str]:
    settings = json.loads(path.read_text())
    settings["attacks"][0] |= {"scorer": ["mean", "lstm", "calibrated"]}
    settings["attacks"][0]["extractor"]["precision"] = precision
    path.write_text(json.dumps(settings))
    return [precision, *(f"{result['auc']:.4f}" for result in tts_audit.run(path)["results"])]


script = Path(__file__).with_name("plain_audit.py")
audit_seconds = measure_command("tts-audit", "run", write_config("ours", options.records, None))[0]
[result] = tts_audit.load(directory / "ours")["results"]
command = sys.executable, script, directory / "ours.csv", options.records, EPOCHS, REPEATS
start_time = time.perf_counter()
plain_auc = float(subprocess.check_output([*map(str, command)]).split()[-1])
script_seconds = time.perf_counter() - start_time
print_table(
    ["", "Seconds", "AUC"],
    [
        ["The default attack", f"{audit_seconds:.1f}", f"{result['auc']:.3f}"],
        ["A plain script", f"{script_seconds:.1f}", f"{plain_auc:.3f}"],
    ],
)
if options.comparison_only:
    sys.exit()
small, large = (
    measure_command("tts-audit", "run", write_config(f"size-{n}", n, repeats=2)) for n in (25, 250)
)
print_table(
    ["", "100 records", "1,000 records", "Ratio"],
    (
        [unit, f"{a:.2f}", f"{b:.2f}", f"{b / a:.2f}"]
        for unit, a, b in zip(("Seconds", "GB"), small, large, strict=True)
    ),
)
print_table(
    ["Precision", "AUC, mean", "AUC, lstm", "AUC, calibrated"],
    [measure_aucs(directory / "size-250.yaml", precision) for precision in ("auto", "full")],
)
parts = profile_audit(write_config("parts", 60))  # Last, so that every library is already imported.
total_seconds = sum(parts.values())
print_table(
    ["Part", "Seconds", "Fraction"],
    ([part, f"{seconds:.1f}", f"{seconds / total_seconds:.1%}"] for part, seconds in parts.items()),
)
