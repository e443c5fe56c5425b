"""Writes the two lists of the worked case, from a clone of 80 Excerpts in the working directory."""

import csv
from pathlib import Path

with Path("80_Excerpts/metadata_80.csv").open(encoding="utf-8-sig", newline="") as file:
    excerpts = list(csv.DictReader(file))

for name, in_ljspeech in [("members.csv", True), ("nonmembers.csv", False)]:
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["audio", "text"])
        for excerpt in excerpts:
            if (excerpt["Corpus"] == "LJ Speech") == in_ljspeech:
                audio = f"80_Excerpts/wavs/LJ/LJ-{int(excerpt['Excerpt Number']):02}.wav"
                writer.writerow([audio, excerpt["Transcript"]])
