"""Measures the decision's error rates and power, on simulated scores and real splits."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import product

import numpy as np
from common import create_parser, print_table
from simulation import (
    LEAK_SHAPES,
    MEMORIZED_SHIFT,
    Corpus,
    add_leak,
    calibrate_speakers,
    decide_samples,
    simulate_claim,
    simulate_scores,
    simulate_speaker_level,
    split_by_experiment,
    split_by_holdout,
)
from threadpoolctl import threadpool_limits

from tts_audit.decision.inputs import AttackEvidence, Limit
from tts_audit.decision.leak import run_leak_test
from tts_audit.statistics.epsilon import compute_epsilon_bound
from tts_audit.statistics.roc import Roc

SPEAKER_COUNTS, CLIP_COUNTS = (1, 4, 12, 20, 60), (240, 1200)
SPEAKER_MODELS = [(0, False), (0.5, False), (1, True)]
"""The standard deviation of the speaker effect, and whether the speakers' sizes are unequal."""


def print_cells(columns: list[str], cells: list[tuple], run_audit: Callable) -> None:
    """Print how often each event of `run_audit(*cell, rng, seed)` occurs in each cell."""
    rows, events = [], Counter()
    for index, cell in enumerate(cells):
        if options.cells and index not in options.cells:
            continue
        rng, events = np.random.default_rng([options.seed, index]), Counter()
        for audit in range(options.audits):
            outcome = run_audit(*cell, rng, options.audits * (options.seed * 1000 + index) + audit)
            events.update({event: int(occurred) for event, occurred in outcome.items()})
        rows.append([*cell, *(f"{count / options.audits:.1%}" for count in events.values())])
    print_table([*columns, *events], rows)


def audit_holdout(speaker_count, clip_count, speaker_std, is_unequal, rng, seed) -> dict:
    design, gate = split_by_holdout(Corpus(speaker_count, clip_count, is_unequal), seed)
    sample = simulate_scores(design, speaker_std, rng)
    decision = decide_samples([sample], gate)
    epsilon = compute_epsilon_bound(calibrate_speakers(sample), None)
    events = {
        'False "leak"': decision.verdict == "leak",
        "Epsilon above 0": epsilon["lower_bound"] > 0,
        "Clean model passes": decision.gate.status == "pass",
    }
    for shape in LEAK_SHAPES:
        # A lenient gate accepts a sparse leak, so those use the default gate.
        limit = gate if shape == "all members" else Limit()
        decision = decide_samples([add_leak(sample, shape, limit, rng)], limit)
        is_clean = decision.verdict == "no leak found" or decision.gate.status == "pass"
        events[f"False pass: {shape}"] = is_clean
    return events


def audit_experiment(speaker_count, clip_count, speaker_std, is_unequal, rng, seed) -> dict:
    design, gate = split_by_experiment(Corpus(speaker_count, clip_count, is_unequal), seed)
    sample = simulate_scores(design, speaker_std, rng)
    shape = LEAK_SHAPES[seed % len(LEAK_SHAPES)]
    leaking = add_leak(sample, shape, gate, rng)
    return {
        'False "leak"': decide_samples([sample]).verdict == "leak",
        "False pass: the three shapes": decide_samples([leaking]).verdict == "no leak found",
    }


def audit_claim(speaker_count, suspect_count, speaker_std, is_unequal, rng, seed) -> dict:
    corpus = Corpus(speaker_count, 10 * speaker_count + 30, is_unequal)
    sample = simulate_claim(corpus, suspect_count, speaker_std, rng)
    return {'False "used"': decide_samples([sample], is_claim=True).verdict == "used"}


def audit_speaker_level(trained_count, untrained_count, rng, seed) -> dict:
    group_sizes = trained_count, untrained_count
    clean = decide_samples([simulate_speaker_level(group_sizes, 0.01, rng)], Limit())
    leaking = decide_samples([simulate_speaker_level(group_sizes, 0.051, rng)], Limit())
    return {
        'False "leak"': clean.verdict == "leak",
        "Clean model passes": clean.gate.status == "pass",
        "False pass": leaking.gate.status == "pass",
    }


def audit_three_attacks(speaker_count, clip_count, is_skewed, rng, seed) -> dict:
    """Return the events under a default gate's three attacks. Independent ones pass least often."""
    design, gate = split_by_holdout(Corpus(speaker_count, clip_count, True), seed)
    decision = decide_samples([simulate_scores(design, 1, rng, is_skewed) for _ in range(3)], gate)
    under_limit = add_leak(
        simulate_scores(design, 1, rng), "all members", Limit(0.96 * gate.max_tpr, gate.at_fpr), rng
    )
    return {
        'False "leak"': decision.verdict == "leak",
        "Clean model passes": decision.gate.status == "pass",
        "False failure": decide_samples([under_limit], gate).gate.status == "fail",
    }


def audit_power(split_name, speaker_count, clip_count, speaker_std, rng, seed) -> dict:
    """Return whether the leak test, and version 0.2.0's pooled AUC and TPR, detect each leak."""
    split = split_by_holdout if split_name == "holdout" else split_by_experiment
    design, _ = split(Corpus(speaker_count, clip_count, speaker_std > 0), seed)
    clean, size_factor = simulate_scores(design, speaker_std, rng), np.sqrt(240 / clip_count)
    is_memorized = design.member & (rng.random(len(design.member)) < 0.15 * size_factor)
    leaks = {
        "all members": clean.shift_members(0.4 * size_factor),
        "some members": replace(clean, scores=clean.scores + MEMORIZED_SHIFT * is_memorized),
    }
    events = {}
    for shape, sample in leaks.items():
        roc = Roc(sample, [0.01], resamples=200)
        evidence = AttackEvidence(calibrate_speakers(sample))
        events[f"Found: {shape}"] = run_leak_test(evidence, True, 1, 0.05).is_leak
        events[f"Pooled: {shape}"] = (
            roc.compute_auc_interval()[0] > 0.5 or roc.compute_tpr_interval(0.01)[0] > 0.02
        )
    return events


def list_cells(speaker_counts: tuple, sizes: tuple) -> list[tuple]:
    return [
        (speaker_count, size, *model)
        for speaker_count, size in product(speaker_counts, sizes)
        for model in (SPEAKER_MODELS if speaker_count > 1 else SPEAKER_MODELS[:1])
    ]


COLUMNS = ["Speakers", "Clips", "Speaker effect", "Unequal"]
POWER_CELLS = [
    (split_name, *corpus)
    for split_name in ("holdout", "experiment")
    for corpus in [
        (1, 240, 0),
        (1, 1200, 0),
        (20, 240, 0),
        (20, 1200, 1),
        (60, 240, 1),
        (60, 1200, 0),
    ]
]
TABLES = {
    "holdout": (COLUMNS, list_cells(SPEAKER_COUNTS, CLIP_COUNTS), audit_holdout),
    "experiment": (COLUMNS, list_cells((1, 4, 8, 20, 60), CLIP_COUNTS), audit_experiment),
    "claim": (
        ["Speakers", "Suspects", *COLUMNS[2:]],
        list_cells((1, 20, 60), (1, 10)),
        audit_claim,
    ),
    "speakers": (["Trained", "Untrained"], [(15, 15), (20, 20), (100, 30)], audit_speaker_level),
    "attacks": (
        [*COLUMNS[:2], "Skewed"],
        [(1, 240, False), (4, 1200, False), (60, 240, False), (1, 1200, True), (20, 1200, True)],
        audit_three_attacks,
    ),
    "power": (["Split", *COLUMNS[:3]], POWER_CELLS, audit_power),
}

parser = create_parser(__doc__, needs_speech=False)
parser.add_argument("--audits", type=int, default=1000, help="in each cell")
parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
parser.add_argument("--cells", nargs="+", type=int, help="indices of the rows; by default all")
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()
with threadpool_limits(1):
    for name in options.tables:
        print_cells(*TABLES[name])
