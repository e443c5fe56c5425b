"""`evaluate_losses`. plugins/script/tests compares it with a whole audit."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from tts_audit import InputError, evaluate_losses


def sample_losses(count, seed=0):
    """Return a base's losses, and those of a fine-tune that does not leak, `[2 groups, count]`."""
    rng = np.random.default_rng(seed)
    base = rng.normal(3, 0.3, (2, count))
    return base, base - 0.5 + rng.normal(0, 0.05, base.shape)


def evaluate(losses, base, **options):
    return evaluate_losses(
        *losses, member_base_losses=base[0], nonmember_base_losses=base[1], **options
    )


@settings(max_examples=8)
@given(*[st.lists(st.integers(-20, 20), min_size=2, max_size=40)] * 2)
def test_auc_of_bare_losses_equals_sklearn(members, nonmembers):
    labels = [1] * len(members) + [0] * len(nonmembers)
    expected = roc_auc_score(labels, -np.array(members + nonmembers))
    assert evaluate_losses(members, nonmembers)["auc"] == pytest.approx(expected)


def test_clean_losses_pass_and_leaking_losses_fail():
    base, losses = sample_losses(1000)
    # With the same values in both groups, they can't differ even by chance.
    base[1], losses[1] = base[0, ::-1], losses[0, ::-1]
    clean = evaluate(losses, base, gate={}, randomized=True)
    assert (clean["verdict"], clean["gate"]["status"]) == ("no leak found", "pass")
    losses[0] -= 0.15
    leaking = evaluate(losses, base, gate={}, randomized=True)
    assert (leaking["verdict"], leaking["gate"]["status"]) == ("leak", "fail")
    assert leaking["auc"] > evaluate_losses(*losses)["auc"] + 0.2
    json.dumps(leaking, allow_nan=False)


def test_difference_that_the_base_shows_too_is_no_leak():
    base, losses = sample_losses(200)
    base[0] -= 0.6
    losses[0] -= 0.6
    assert evaluate_losses(*losses)["verdict"] == "leak"
    result = evaluate(losses, base)
    assert (result["verdict"], result["issues"]) == ("inconclusive", ["groups_differ"])


def test_speakers_in_one_group_only_count_as_units():
    _, losses = sample_losses(200)
    losses[0] -= 0.6
    speakers = {"member_speakers": [0, 1] * 100, "nonmember_speakers": np.array([2, 3] * 100)}
    result = evaluate_losses(*losses, **speakers)
    assert (result["speakers"], result["verdict"]) == (4, "inconclusive")


def test_losses_that_could_not_show_a_leak_are_inconclusive():
    base, losses = sample_losses(300)
    assert evaluate(base, base)["issues"] == ["same_model"]
    assert evaluate_losses([2.0] * 300, [2.0] * 300)["issues"] == ["constant_output"]
    losses[0, :60] = np.nan
    result = evaluate(losses, base, gate={"max_tpr": 0.2})
    assert (result["failures"]["members"]["lost_rows"], result["members"]) == (60, 240)
    assert (result["gate"]["status"], result["issues"]) == ("inconclusive", ["too_many_failures"])


@pytest.mark.parametrize(
    ("arguments", "location"),
    [
        ({"member_losses": []}, "member_losses"),
        ({"member_losses": 1.0}, "member_losses"),
        ({"member_losses": [1, "high"]}, r"member_losses\[1\]"),
        ({"member_losses": [{"a": 1}, {"b": 1}]}, "same keys"),
        ({"member_base_losses": [1, 2]}, "nonmember_base_losses"),
        ({"member_speakers": ["a"], "nonmember_speakers": ["a", "b"]}, "member_speakers"),
        ({"member_speakers": ["a", None], "nonmember_speakers": ["a", "b"]}, r"speakers\[1\]"),
        ({"member_durations": [1, 0], "nonmember_durations": [1, 1]}, r"durations\[1\]"),
    ],
)
def test_invalid_argument_is_named(arguments, location):
    with pytest.raises(InputError, match=location) as caught:
        evaluate_losses(**{"member_losses": [1, 2], "nonmember_losses": [2, 3]} | arguments)
    assert caught.value.code == "invalid_losses"
