"""Writes an owner's inputs: a public model in `base`, and recordings in `list.csv`."""

import csv
from pathlib import Path

from tts_audit import Training, create, seed_everything

records = create("corpus", {"format": "generated", "speakers": 26, "sentences": 12}).read().records
seed_everything(0)
mini = create("backend", "mini")
training = Training(
    mini.load_for_training(), mini.recipe.model_copy(update={"epochs": 15}), records[24:]
)
for _ in training.run():
    pass
Path("base").mkdir()
training.trainee.save(Path("base"))

# Two speakers that the base was not trained on.
owner_records = (
    create("corpus", {"format": "generated", "speakers": 2, "sentences": 130}).read().records
)
Path("wavs").mkdir()
with Path("list.csv").open("w", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["audio", "text", "speaker"])
    for record in owner_records:
        Path(f"wavs/{record.id}.wav").write_bytes(record.audio().wav())
        writer.writerow([f"wavs/{record.id}.wav", record.text, record.speaker])
