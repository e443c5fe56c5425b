import io

import numpy as np
import pytest
import torch
from scipy import optimize, special, stats

from tts_audit import InputError, Recipe
from tts_audit_dpsgd.budget import PrivacyBudget


def compute_renyi_epsilon(noise_multiplier, sample_rate, delta, steps, **_):
    """Integrate the Rényi divergence, and convert it to epsilon as in Balle et al., 2020."""
    x, width = np.linspace(-14, 60, 8000, retstep=True)
    shift = 1 / noise_multiplier
    ratio = np.log1p(sample_rate * np.expm1(shift * x - shift**2 / 2))
    orders = np.geomspace(1.1, 64, 150)
    moments = special.logsumexp(stats.norm.logpdf(x) + orders[:, None] * ratio, 1, b=width)
    conversion = np.log1p(-1 / orders) - np.log(delta * orders) / (orders - 1)
    return (steps * moments / (orders - 1) + conversion).min()


def spend_budget(epsilon, sample_rate, steps):
    budget = PrivacyBudget(epsilon, 1e-5, sample_rate, steps)
    for _ in range(steps):
        budget.record_step()
    return budget.get_facts()


@pytest.mark.parametrize(("epsilon", "rate", "steps"), [(4, 0.0128, 7800), (1, 0.2, 50)])
def test_epsilon_matches_numerical_integral(epsilon, rate, steps):
    facts = spend_budget(epsilon, rate, steps)
    assert 0.99 * epsilon < facts["epsilon"] <= epsilon
    assert facts["epsilon"] == pytest.approx(compute_renyi_epsilon(**facts, steps=steps), rel=0.005)


@pytest.mark.parametrize("epsilon", [0.05, 4, 1000])
def test_epsilon_bounds_exact_gaussian_mechanism_without_sampling(epsilon):
    facts = spend_budget(epsilon, 1.0, 30)
    mu, log_cdf = 30**0.5 / facts["noise_multiplier"], stats.norm.logcdf

    def compute_excess_delta(e):
        return np.exp(log_cdf(mu / 2 - e / mu)) - np.exp(e + log_cdf(-mu / 2 - e / mu)) - 1e-5

    exact = optimize.brentq(compute_excess_delta, 0, 2000)
    assert exact <= facts["epsilon"] <= min(1.2 * exact, epsilon)


def test_epsilon_counts_steps_across_resume(make_private_training):
    first, resumed, file = make_private_training(), make_private_training(), io.BytesIO()
    assert first.facts[0]()["epsilon"] == 0
    list(first.run(3))
    torch.save(first.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for steps in (3, 5, 8):
        list(resumed.run(steps))
        facts = resumed.facts[0]()
        assert facts["epsilon"] == pytest.approx(
            compute_renyi_epsilon(**facts, steps=steps), rel=0.005
        )
    assert (facts["delta"], facts["sample_rate"]) == (1e-5, 0.25)
    assert 3.98 <= facts["epsilon"] <= 4


def test_state_dict_has_no_generator_state(make_private_training):
    training = make_private_training()
    list(training.run(2))
    states, facts = training.state_dict()["states"], training.facts[0]()
    assert set(states) == {"optimizer", "dpsgd"}
    assert states["dpsgd"] == {
        "history": [(facts["noise_multiplier"], 0.25, 2)],
        "mechanism": "rdp",
    }


def test_options_override_recipe_length_and_learning_rate(make_private_training):
    training = make_private_training(
        {"steps": 999, "warmup_steps": 20_000}, epochs=5, learning_rate=0.01
    )
    assert list(training.run(training.length(Recipe(steps=999))))[-1] == 20
    assert training.optimizer.param_groups[0]["lr"] == 0.01
    assert 3.98 <= training.facts[0]()["epsilon"] <= 4


def test_delta_of_one_over_unit_count_is_rejected(make_private_training, monkeypatch):
    monkeypatch.setattr("tts_audit_dpsgd.training._group_units", lambda *_: [[0]] * 100)
    with pytest.raises(InputError, match="100 records") as error:
        make_private_training(delta=0.01)
    assert error.value.code == "delta_too_large"
