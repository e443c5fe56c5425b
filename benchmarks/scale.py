"""Measures time and memory against the record count, with short clips and a trivial model."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import create_parser, measure_command, print_table

import tts_audit

parser = create_parser(__doc__, needs_speech=False)
parser.add_argument("--records", type=int, nargs="+", default=[10_000, 100_000])
parser.add_argument("--audit", type=Path, help="used by this script itself")
options = parser.parse_args()


def generate_noise(seed: int) -> tts_audit.Audio:
    rng = np.random.default_rng(seed)
    loudness = np.interp(np.linspace(0, 9, 8000), np.arange(10), rng.uniform(0.02, 0.2, 10))
    return tts_audit.Audio((loudness * rng.normal(size=8000)).astype(np.float32), 16_000)


def speak(text: str, seed: int) -> tts_audit.Audio:
    return generate_noise(seed)


class Frames(tts_audit.Scorer):
    """A scorer whose summaries are as large as `lstm`'s for a 4 s clip with WavLM-large."""

    name = "frames"

    def summarise(self, evidence: Sequence[tts_audit.Evidence]) -> np.ndarray:
        return np.full((200, 48), evidence[0].raw_score, np.float16)

    def score(self, audited: tts_audit.Rows, shadow: object, seed: int) -> tts_audit.Scores:
        return tts_audit.Scores(np.array([frames[0, 0] for frames in audited.summaries]), "")


if directory := options.audit:
    data = {group: directory / f"{group}.csv" for group in ("members", "nonmembers")}
    attack = {"extractor": "contours", "scorer": Frames(), "repeats": 1}
    tts_audit.run({"output": directory / "out", "target": speak, "data": data, "attacks": [attack]})
    sys.exit()

rows = []
for record_count in options.records:
    (directory := options.output.resolve() / "scale").mkdir(parents=True)
    for first_index, group in enumerate(["members", "nonmembers"]):
        lines = ["audio,text,speaker"]
        for index in range(first_index, record_count, 2):
            (directory / f"{index}.wav").write_bytes(generate_noise(index).wav())
            lines.append(f"{index}.wav,Sentence number {index},s{index // 200}")
        (directory / f"{group}.csv").write_text("\n".join(lines))
    seconds, memory = measure_command(sys.executable, __file__, "--audit", directory)
    rows.append([f"{record_count:,}", f"{seconds:.0f} s", f"{memory:.2f} GB"])
    shutil.rmtree(directory)
print_table(["Records", "Time", "Memory"], rows)
