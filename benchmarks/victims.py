"""The three families of model that the attacks are measured on: their bases, recipes and data."""

import csv
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pools import Workspace, flatten_clips

import tts_audit
from tts_audit import Clip
from tts_audit.data.cohort import shuffle_by_hash

BASE_SPEAKER_COUNT = 40
F5_BATCH_SECONDS = 2000 * 256 / 24_000
CSM_RECIPE = {"learning_rate": 2e-3, "batch_size": 8, "decay": "none"}


def write_f5(directory: Path) -> dict[str, Any]:
    """Return the options of a random F5-TTS of 1 million parameters, written into `directory`."""
    from tts_audit_f5.testing import write_model, write_vocoder

    if not directory.exists():
        sizes = {"dim": 128, "depth": 3, "heads": 2, "dim_head": 32}
        write_model(directory, sizes | {"text_dim": 64, "conv_layers": 2})
        write_vocoder(directory / "vocoder")
    return {"name": "f5", "model": str(directory), "vocoder": str(directory / "vocoder")}


def write_csm(directory: Path) -> dict[str, Any]:
    """Return the options of a random CSM of 3 million parameters, written into `directory`.

    It uses four codebooks of the released Mimi, and is queried with text alone.
    """
    from transformers import MimiModel

    from tts_audit_codec_lm import testing

    if not directory.exists():
        heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
        sizes = {"hidden_size": 128, "intermediate_size": 384, **heads}
        mimi = MimiModel.from_pretrained("kyutai/mimi", num_quantizers=4)
        backbone, depth_decoder = ({**sizes, "num_hidden_layers": count} for count in (4, 1))
        testing.write_csm(directory, mimi, backbone, depth_decoder)
    return {"name": "csm", "model": str(directory), "longest": 10}


@dataclass(frozen=True)
class Family:
    """A small model, the recipe that pretrains it, and the recipes of its victims."""

    name: str
    write_model: Callable[[Path], dict[str, Any]]
    pretrain: dict[str, Any]
    speaker_count: int
    """The speakers in a victim's set."""
    nonmembers: int | str
    """How many of the set's other clips an attack on the loss is measured on."""
    recipes: dict[str, dict[str, Any]]
    """By probe. A fine-tune must be longer to leak through its speech than through its loss."""

    def train_base(self, speech: Path, output: Path) -> Any:
        """Return the backend that is pretrained on the first speakers of the manifest `speech`."""
        workspace = Workspace(output / self.name, 0)
        clips = flatten_clips(workspace.read_speakers(speech)[:BASE_SPEAKER_COUNT])
        start = tts_audit.create("backend", self.write_model(output / f"{self.name}-random"))
        return workspace.finetune_model(start, clips, **self.pretrain)

    def write_corpus(self, speech: Path, output: Path) -> Path:
        """Return a manifest of two sets of speakers of `speech`, whom the base never saw."""
        speakers = Workspace(output / self.name, 0).read_speakers(speech)[BASE_SPEAKER_COUNT:]
        clips = flatten_clips(speakers[: 2 * self.speaker_count])
        return write_manifest(clips, output / self.name / "corpus.csv")


def write_halves(clips: Sequence[Clip], directory: Path, seed: int, named: bool) -> list[Path]:
    """Return two manifests that split each speaker's `clips` at random. `named` keeps the names."""
    shuffled = sorted(shuffle_by_hash(clips, seed), key=lambda clip: clip.record.speaker or "")
    return [
        write_manifest(shuffled[index::2], directory / f"half-{seed}-{index}.csv", named)
        for index in range(2)
    ]


def write_manifest(clips: Sequence[Clip], path: Path, named: bool = True) -> Path:
    """Write `clips` as a plain manifest at `path`, and return `path`."""
    records = (clip.record for clip in clips)
    rows = [(record.source, record.text, record.speaker if named else "") for record in records]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("audio", "text", "speaker"), *rows])
    return path


MINI = Family(
    "mini",
    lambda directory: {"name": "mini"},
    pretrain={"epochs": 10},
    speaker_count=44,
    nonmembers="all",
    recipes={"loss": {"epochs": 5}, "similarity": {"epochs": 5}},
)
F5 = Family(
    "f5",
    write_f5,
    pretrain={
        "steps": 1250,
        "learning_rate": 3e-3,
        "batch_seconds": F5_BATCH_SECONDS,
        "warmup_steps": 100,
    },
    speaker_count=24,
    nonmembers=200,
    recipes={
        "loss": {
            "epochs": 25,
            "learning_rate": 1e-3,
            "batch_seconds": F5_BATCH_SECONDS,
            "warmup_steps": 20,
        }
    },
)
CSM = Family(
    "csm",
    write_csm,
    pretrain={**CSM_RECIPE, "epochs": 6, "warmup_steps": 50},
    speaker_count=24,
    nonmembers="all",
    recipes={
        "loss": {**CSM_RECIPE, "epochs": 1, "learning_rate": 5e-5},
        "similarity": {**CSM_RECIPE, "epochs": 24},
    },
)
FAMILIES = {family.name: family for family in (MINI, F5, CSM)}
