"""Compares the leak of a LoRA adapter and of a full fine-tune, at equal held-out loss."""

import sys
from collections import defaultdict

import numpy as np
from common import build_mini_config, create_parser, print_table

import tts_audit

PROBES = {"Loss": {"probe": "loss", "shadows": 0}, "Speech": {"extractor": "whisper", "repeats": 2}}
EPOCHS = [1, 2, 3, 5, 8, 12, 20, 30]

parser = create_parser(__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--ranks", type=int, nargs="+", default=[2, 8, 32])
options = parser.parse_args()


def build_config(rank: int | None, epochs: object, probes: list[str], swap: bool) -> dict:
    recipe = {"epochs": epochs} | ({"lora": {"rank": rank}} if rank else {})
    attacks = [{"name": name, **PROBES[name]} for name in probes]
    config = build_mini_config(
        options, options.seed, finetune=recipe, attacks=attacks, controls=False
    )
    return config | {"split": {"nonmembers": "all", "swap": swap}}


def measure_held_out_losses(config: dict, results: dict) -> dict[str, list[float]]:
    """Return each role's mean loss by checkpoint, on the trained speakers' unseen clips."""
    cohort = tts_audit.check(config).cohorts.audited
    trained_speakers = {clip.record.speaker for clip in cohort.members}
    unseen = [row.clips[0].record for row in cohort.records if not row.member]
    clips = [(record, record.audio()) for record in unseen if record.speaker in trained_speakers]
    losses = defaultdict(list)
    models = [model for model in results["provenance"]["models"] if model["checkpoint"]]
    for model in sorted(models, key=lambda model: model["facts"]["steps"]):
        directory = config["output"] / model["checkpoint"]
        option = "adapter" if (directory / "adapter_config.json").exists() else "checkpoint"
        backend = tts_audit.create("backend", {"name": "mini", option: directory})
        compute_loss = tts_audit.create("probe", "loss").load(backend)
        totals = [sum(part.mean() for part in compute_loss(*clip, 0).values()) for clip in clips]
        losses[model["role"]].append(np.mean(totals))
    return losses


curves, aucs = {}, {}
for rank in [None, *options.ranks]:
    victim_curves = []
    for swap in (False, True):
        results = tts_audit.run(config := build_config(rank, EPOCHS, ["Loss"], swap))
        losses = measure_held_out_losses(config, results)
        victim_curves.append([losses["victim"], [result["auc"] for result in results["results"]]])
    curves[rank], aucs[rank] = np.mean(victim_curves, 0)
    print(rank, losses["base"], curves[rank].round(4), aucs[rank].round(3), file=sys.stderr)

# The lowest loss that every method reaches, and the first checkpoint of each that reaches it.
common_loss = max(curve.min() for curve in curves.values())
rows = []
for rank, curve in curves.items():
    checkpoint_index = int(np.argmax(curve <= common_loss))
    runs = [
        tts_audit.run(build_config(rank, EPOCHS[checkpoint_index], [*PROBES], swap))
        for swap in (False, True)
    ]
    rates = np.mean([[(r["auc"], r["tpr_at_1pct_fpr"]) for r in run["results"]] for run in runs], 0)
    cells = [f"{auc:.3f} / {tpr:.3f}" for auc, tpr in rates]
    name = f"LoRA, rank {rank}" if rank else "Whole model"
    held_out_loss = f"{curve[checkpoint_index]:.3f}"
    rows.append([name, EPOCHS[checkpoint_index], held_out_loss, *cells, f"{aucs[rank][-1]:.3f}"])
columns = [f"{probe}: AUC / TPR" for probe in PROBES]
print_table(["Fine-tune", "Epochs", "Held-out loss", *columns, "Loss: AUC after 30 epochs"], rows)
