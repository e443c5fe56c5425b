"""Measures how removing the most exposed recordings from training changes the TPR."""

import sys

import numpy as np
from common import build_mini_config, create_parser, print_table

import tts_audit

ATTACKS = [{"name": "Loss", "probe": "loss", "shadows": 0}]

parser = create_parser(__doc__)
parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2], help="two victims for each")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--fraction", type=float, default=0.2, help="of the members, to remove")
options = parser.parse_args()


def score_records(config: dict, base: dict, trained: list, audited: dict) -> dict[str, float]:
    """Return the score of each record of `audited`, after fine-tuning `base` on `trained`."""
    common = {"output": config["output"], "seed": config["seed"], "base": base, "controls": False}
    common |= {"attacks": ATTACKS, "finetune": config["finetune"]}
    untrained = [record for group in audited.values() for record in group if record not in trained]
    audit = tts_audit.run(
        common | {"data": {"members": trained, "nonmembers": untrained}}, progress=False
    )
    return {row["id"]: row["score"] for row in audit.scores}


def compute_tpr(scores_by_id: dict[str, float], members: list, nonmembers: list) -> float:
    """Return the TPR on `members` at 1% FPR on `nonmembers`."""
    threshold = np.quantile([scores_by_id[record.id] for record in nonmembers], 0.99)
    return np.mean([scores_by_id[record.id] > threshold for record in members])


tprs = []
for seed in options.seeds:
    for swap in (False, True):
        config = build_mini_config(
            options, seed, finetune={"epochs": options.epochs}, attacks=ATTACKS, controls=False
        )
        config["split"]["swap"] = swap
        rows = tts_audit.check(config, progress=False).cohorts.audited.records
        members = [row.clips[0].record for row in rows if row.member]
        nonmembers = [row.clips[0].record for row in rows if not row.member]
        models = tts_audit.run(config, progress=False)["provenance"]["models"]
        [directory] = {model["checkpoint"] for model in models if model["role"] == "base"}
        base = {"name": "mini", "checkpoint": config["output"] / directory}
        audited = {"members": members, "others": nonmembers}
        before = score_records(config, base, members, audited)
        ranked = sorted(members, key=lambda record: -before[record.id])
        removed_count = round(options.fraction * len(ranked))
        removed, kept = ranked[:removed_count], ranked[removed_count:]
        after = score_records(config, base, kept, audited)
        kept_indices = np.random.default_rng(seed).permutation(len(members))[removed_count:]
        after_random_removal = score_records(
            config, base, [members[index] for index in kept_indices], audited
        )
        tprs.append(
            [
                compute_tpr(scores_by_id, group, nonmembers)
                for group in (removed, kept, members)
                for scores_by_id in (before, after, after_random_removal)
            ]
        )
        print(seed, swap, np.round(tprs[-1], 3), file=sys.stderr)

names = [f"The most exposed {options.fraction:.0%}", "The others", "All"]
print_table(
    ["TPR at 1% FPR", "Before", "Most exposed removed", "Random members removed"],
    (
        [name, *(f"{rate:.1%}" for rate in rates)]
        for name, rates in zip(names, np.mean(tprs, 0).reshape(3, 3), strict=True)
    ),
)
