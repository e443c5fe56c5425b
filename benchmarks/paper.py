"""Runs the configs in examples/paper with mini, on real speech, at a size that suits two cores."""

import json
from pathlib import Path
from typing import Any

import yaml
from common import build_mini_config, create_parser, print_table
from voice_encoder import Resemblyzer

import tts_audit

EXAMPLES = Path(__file__).parents[1] / "examples" / "paper"
# The others repeat these on another model or corpus, or need CosyVoice2's two parts.
CONFIG_PATTERNS = [
    "figure-2-f5-vctk",
    "figure-6-pooling-xtts",
    *(f"figure-{n}-*" for n in (4, 5, 7, 8, 10, 11, 14, 15)),
    "table-*",
]


def scale_down_attack(attack: dict[str, Any]) -> dict[str, Any]:
    """Return `attack` with Whisper-tiny for WavLM, and Resemblyzer for the speaker encoder."""

    def replace_extractor(extractor: Any) -> Any:
        if isinstance(extractor, list):
            return [replace_extractor(item) for item in extractor]
        if isinstance(extractor, dict):
            return Resemblyzer()
        return extractor.replace("wavlm", "whisper")

    attack |= {"extractor": replace_extractor(attack["extractor"]), "draws": 5}
    if attack["level"] == "speaker":
        attack.setdefault("pooling", "average")  # Then draws share their clips' embeddings.
    repeats = attack["repeats"]
    attack["repeats"] = [n for n in repeats if n <= 10] if isinstance(repeats, list) else 3
    if "layers" in attack:
        attack["layers"] = attack["layers"][:5]
    if "top_layers" in attack:
        attack["top_layers"] = [1, 3, 5]
    return attack


def format_interval(result: dict[str, Any], key: str) -> str:
    if result.get(key) is None:
        return ""
    return "{:.3f} ({:.2f} to {:.2f})".format(result[key], *result[f"{key}_interval"])


parser = create_parser(__doc__)
parser.add_argument("--only", nargs="+", default=CONFIG_PATTERNS, help="patterns of config names")
options = parser.parse_args()
for path in (path for name in options.only for path in sorted(EXAMPLES.glob(f"{name}.yaml"))):
    example = yaml.safe_load(path.read_text())
    results = tts_audit.run(
        build_mini_config(
            options,
            1,
            split={},
            finetune={"epochs": [2, 5, 10, 30] if "steps" in path.name else 30},
            attacks=[scale_down_attack(attack) for attack in example["attacks"]],
            defenses=example.get("defenses"),
            controls=False,
        )
    )
    (options.output / f"{path.stem}.json").write_text(json.dumps(results))
    print(path.stem)
    print_table(
        ["Attack", "Defense", "Level", "AUC", "TPR at 1% FPR", "AUC, seen speakers"],
        (
            [
                result["attack"],
                result["defense"],
                result["level"],
                format_interval(result, "auc"),
                f"{result['tpr_at_1pct_fpr']:.3f}",
                format_interval(result["seen_speakers"] or {}, "auc"),
            ]
            for result in results["results"]
        ),
    )
    if "defenses" in example:
        print_table(
            ["Defense", "WER", "Speaker similarity", "Training"],
            (
                [
                    model["defense"],
                    format_interval(model["quality"], "wer"),
                    format_interval(model["quality"], "speaker_similarity"),
                    model["training"],
                ]
                for model in results["models"]
            ),
        )
    if path.stem.startswith("figure-2"):
        print_table(
            ["Level", "By", "Value", "Members", "AUC"],
            (
                [
                    result["level"],
                    data_slice["by"],
                    data_slice["value"],
                    data_slice["members"],
                    format_interval(data_slice, "auc"),
                ]
                for result in results["results"]
                for data_slice in result["slices"]
            ),
        )
