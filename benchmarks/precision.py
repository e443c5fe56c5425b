"""Measures the change in AUC from half precision, on 5-epoch victims of `mini`."""

import numpy as np
from common import build_mini_config, create_parser, print_table

import tts_audit

SCORERS = ["mean", "calibrated", "lstm"]
parser = create_parser(__doc__)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()


def measure_aucs(swap: bool, repeats: int, precision: str) -> list[float]:
    extractor = {"name": "whisper", "precision": precision}
    attacks = [
        {"name": f"attack-{index}", "extractor": extractor, "scorer": scorer, "repeats": repeats}
        for index, scorer in enumerate(SCORERS)
    ]
    config = build_mini_config(
        options, options.seed, finetune={"epochs": 5}, attacks=attacks, controls=False
    )
    config["split"]["swap"] = swap
    return [result["auc"] for result in tts_audit.run(config)["results"]]


def format_auc_changes(swap: bool, repeats: int) -> list[str]:
    full_precision_aucs = np.array(measure_aucs(swap, repeats, "full"))
    changes = np.array(measure_aucs(swap, repeats, "auto")) - full_precision_aucs
    return [f"{change:+.4f}" for change in changes]


print_table(
    ["Victim", "Repeats", *SCORERS],
    (
        [1 + swap, repeats, *format_auc_changes(swap, repeats)]
        for repeats in (10, 2)
        for swap in (False, True)
    ),
)
