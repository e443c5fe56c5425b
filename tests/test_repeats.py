"""The number of generations follows their variance between seeds."""

import math
from collections import Counter

import numpy as np
import pytest

import tts_audit
from tts_audit import InputError
from tts_audit.pipeline.cost import count_generations
from tts_audit.pipeline.plan.repeats import count_required_repeats
from tts_audit.pipeline.plan.sequential import build_worst_case_plan

ATTACK = {"extractor": "mel"}
ROW_COUNT = 40


@pytest.fixture
def data(write_clips):
    return {
        "members": write_clips("a", range(5), range(4))[0],
        "nonmembers": write_clips("b", range(5), range(4, 8))[0],
    }


def build_noisy_model(requests, noise_spread):
    """Return a function that adds noise to the reference. Its level varies by `noise_spread`."""

    def speak(text, reference, seed):
        requests.add((text, seed))
        rng = np.random.default_rng(seed)
        text_level = 10 ** np.random.default_rng(list(text.encode())).uniform(-3, -1)
        level = text_level * 10 ** rng.uniform(-noise_spread, noise_spread)
        return reference.samples + rng.normal(0, level, len(reference.samples)), reference.rate

    return speak


@pytest.mark.parametrize("seed_std", [0.2, 0.5, 1])
def test_required_repeats_follow_spearman_brown_formula(seed_std):
    rng = np.random.default_rng(0)
    similarities = rng.normal(size=(20_000, 1)) + rng.normal(0, seed_std, (20_000, 2))
    reliability, expected_reliability = 1 / (1 + seed_std**2), 1 / 1.05
    expected = expected_reliability * (1 - reliability) / (reliability * (1 - expected_reliability))
    assert count_required_repeats(similarities) == pytest.approx(expected, abs=1.5)


def test_required_repeats_of_degenerate_samples():
    assert count_required_repeats([]) == count_required_repeats(np.ones((5, 2))) == 1
    assert count_required_repeats(np.tile([0.0, 1.0], (5, 1))) == math.inf


@pytest.mark.parametrize(
    ("noise_spread", "settings", "expected_count"),
    [(0, {}, 2), (2, {}, 10), (2, {"max_repeats": 3}, 3), (2, {"repeats": 2}, 2)],
)
def test_every_row_gets_count_for_its_models_variance(
    run_audit, data, noise_spread, settings, expected_count
):
    requests, base_requests = set(), set()
    results, _ = run_audit(
        target=build_noisy_model(requests, noise_spread),
        base=build_noisy_model(base_requests, noise_spread + 0.01),
        data=data,
        attacks=[ATTACK | settings],
        controls=False,
    )
    [result] = results["results"]
    generation_count = sum(group["generations"] for group in result["failures"].values())
    assert generation_count == expected_count * ROW_COUNT
    # The validity checks send a few further queries.
    assert np.median([*Counter(text for text, _ in requests).values()]) == expected_count
    assert np.median([*Counter(text for text, _ in base_requests).values()]) == 2


@pytest.mark.parametrize(("max_queries", "expected_count"), [(10_000, 10), (200, 4), (50, 2)])
def test_repeats_fit_query_budget(data, tmp_path, max_queries, expected_count):
    target = {"name": "http", "protocol": "fish", "url": "http://localhost"}
    config = {"target": target | {"max_queries": max_queries}, "data": data, "attacks": [ATTACK]}
    plan = build_worst_case_plan(tts_audit.check(config | {"output": tmp_path / "out"}))
    assert count_generations(plan).total() == expected_count * ROW_COUNT


def test_max_repeats_needs_two_repeats(data, tmp_path):
    attack = ATTACK | {"repeats": 1, "max_repeats": 5}
    with pytest.raises(InputError, match="set `repeats: 2`"):
        tts_audit.check({"output": tmp_path, "target": "mini", "data": data, "attacks": [attack]})
