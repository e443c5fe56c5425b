"""Compares attacks on three families of model. A table's attacks share victims and generations."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from common import create_parser, print_table
from pools import Workspace, flatten_clips
from restricted import Restricted
from victims import FAMILIES, Family, write_halves
from voice_encoder import Resemblyzer

import tts_audit

Run = tuple[str, dict[str, Any]]
"""A suffix for the names of a config's attacks, and the config."""

READER_COUNT = 10
TEN_REPEATS = {"repeats": 10, "base_repeats": 2}
WITH_BASE = {"probe": "loss", "shadows": 0}
LOSS_ATTACKS = {
    "The loss itself": {"probe": "loss", "scorer": "mean"},
    "Calibrated, no other model": WITH_BASE | {"scorer": Restricted(with_base=False)},
    "Calibrated on the base": WITH_BASE,
    "Calibrated on four shadows": {"probe": "loss"},
}
SPEECH_ATTACKS = {
    "Mean similarity": TEN_REPEATS | {"scorer": "mean"},
    "The paper's LSTM": TEN_REPEATS | {"scorer": "lstm"},
    "Calibrated, Whisper alone": TEN_REPEATS | {"scorer": {"name": "calibrated", "extractors": []}},
    "The paper's LSTM, contours": TEN_REPEATS | {"scorer": "lstm", "extractor": "contours"},
    "Calibrated, contours alone": TEN_REPEATS | {"extractor": "contours"},
    "Calibrated, ten generations": TEN_REPEATS,
    "Calibrated, two generations": {"repeats": 2},
    "The default": {},
    "The default, no shadow": {"scorer": Restricted(with_base=True)},
    "The default, no other model": {"scorer": Restricted(with_base=False)},
}
SPEAKER_ATTACKS = {
    "The paper's cosine": {"scorer": "cosine", "extractor": Resemblyzer(), "pooling": "average"},
    "The default": {},
    "The loss, calibrated on the base": WITH_BASE,
}


def list_attacks(attacks: dict[str, dict], **settings: Any) -> list[dict[str, Any]]:
    """Return the `attacks` that the options select, each with its name and `settings`."""
    names = [name for name in attacks if not options.attacks or name in options.attacks]
    return [{"name": name, "extractor": "whisper", **settings, **attacks[name]} for name in names]


def iter_experiments(family: Family, probe: str, attacks: list, **split: Any) -> Iterator[Run]:
    """Yield two experiments for each seed, in which each victim is the other's shadow."""
    if probe not in family.recipes:
        return
    base = family.train_base(options.speech, options.output)
    corpus = family.write_corpus(options.speech, options.output)
    for seed, swap in product(options.seeds, (False, True)):
        config = {
            "output": options.output / f"{family.name}-{seed}",
            "seed": seed,
            "base": base,
            "data": {"corpus": corpus},
            "split": {"swap": swap, **split},
            "finetune": family.recipes[probe],
            "attacks": attacks,
        }
        yield "", config


def iter_loss_runs(family: Family) -> Iterator[Run]:
    attacks = list_attacks(LOSS_ATTACKS)
    return iter_experiments(family, "loss", attacks, nonmembers=family.nonmembers)


def iter_speech_runs(family: Family) -> Iterator[Run]:
    return iter_experiments(family, "similarity", list_attacks(SPEECH_ATTACKS))


def iter_speaker_runs(family: Family) -> Iterator[Run]:
    """Yield nothing unless `family` takes a reference clip and is audited by its speech."""
    if family.name == "mini":
        attacks = list_attacks(SPEAKER_ATTACKS, level="speaker")
        yield from iter_experiments(family, "similarity", attacks)


def iter_unequal_runs(family: Family) -> Iterator[Run]:
    """Yield an owner's audits of a few speakers of unequal sizes, with and without their names."""
    workspace = Workspace(options.output / family.name, 0)
    clips = flatten_clips(workspace.read_speakers(options.audiobooks)[:READER_COUNT])
    for manifest in sorted(options.excerpts.glob("*.csv")):
        clips += workspace.read_clips(manifest)
    base = family.train_base(options.speech, options.output)
    attacks = {"The loss": WITH_BASE}
    if family.name == "mini":
        attacks["The speech"] = {}
    for seed, step, named in product(options.seeds, (1, -1), (False, True)):
        members, nonmembers = write_halves(clips, workspace.directory, seed, named)[::step]
        config = {
            "output": options.output / f"{family.name}-unequal-{seed}",
            "seed": seed,
            "base": base,
            "data": {"members": members, "nonmembers": nonmembers},
            "finetune": family.recipes["loss"],
            "attacks": list_attacks(attacks),
        }
        yield ", speakers named" if named else ", speakers not named", config


def iter_piper_runs() -> Iterator[Run]:
    """Yield the audit of Piper's released LJSpeech voice. It has no base, shadow or loss."""
    config = {
        "output": options.output / "piper",
        "target": {"name": "piper", "model": "en_US-ljspeech-medium"},
        "data": {
            "members": options.excerpts / "LJ-in-ljspeech.csv",
            "nonmembers": options.excerpts / "LJ-not-in-ljspeech.csv",
        },
        "attacks": list_attacks(
            {"Mean similarity": {"scorer": "mean"}, "The default, no other model": {}}
        ),
    }
    yield "", config


def measure_attacks(runs: Iterator[Run]) -> dict[str, str]:
    """Return each attack's mean AUC and TPR over `runs`, with the range of the TPR."""
    figures = defaultdict(list)
    for suffix, config in runs:
        for result in tts_audit.run(config | {"controls": False}, progress=False)["results"]:
            groups = result["failures"].values()
            repeats = sum(g["generations"] for g in groups) / sum(g["rows"] for g in groups)
            name = result["attack"] + suffix
            figures[name].append((result["auc"], result["tpr_at_1pct_fpr"], repeats))
            print(config["output"], name, np.round(figures[name][-1], 3), file=sys.stderr)
    cells = {}
    for name, values in figures.items():
        aucs, tprs, _ = np.array(values, float).T
        tpr_range = f"{tprs.min():.2f} to {tprs.max():.2f}"
        cells[name] = f"{aucs.mean():.3f}, {tprs.mean():.3f} ({tpr_range})"
    return cells


TABLES = {
    "loss": iter_loss_runs,
    "unequal": iter_unequal_runs,
    "speech": iter_speech_runs,
    "speakers": iter_speaker_runs,
}

parser = create_parser(__doc__)
parser.add_argument("audiobooks", type=Path, help="a manifest of LibriSpeech readers")
parser.add_argument("excerpts", type=Path, help="a directory of four manifests of 80 Excerpts")
parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2], help="two victims for each")
parser.add_argument("--families", nargs="+", default=[*FAMILIES, "piper"])
parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
parser.add_argument("--attacks", nargs="+", help="the names of the rows to measure")
options = parser.parse_args()

for table in options.tables:
    columns = {
        name: measure_attacks(TABLES[table](family))
        for name, family in FAMILIES.items()
        if name in options.families
    }
    if table == "speech" and "piper" in options.families:
        columns["piper"] = measure_attacks(iter_piper_runs())
    names = dict.fromkeys(name for cells in columns.values() for name in cells)
    rows = [[name, *(cells.get(name, "") for cells in columns.values())] for name in names]
    print_table([table, *(f"{family}: AUC, TPR" for family in columns)], rows)
