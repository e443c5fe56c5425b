import pytest

from tts_audit import InputError, run


@pytest.fixture
def config(tmp_path):
    return {
        "output": tmp_path / "out",
        "base": "mini",
        "data": {"corpus": {"format": "generated", "speakers": 8, "sentences": 6}},
        "finetune": {"epochs": [1, 2]},
        "attacks": [{"extractor": "mel", "scorer": "mean", "repeats": 1}],
        "quality": {"clips": 0},
    }


@pytest.mark.slow
def test_audit_reports_epsilon_of_each_checkpoint(config):
    config["defenses"] = [{"name": "dpsgd", "unit": "speaker"}]
    results = run(config)
    short, long = (model["training"] for model in results["models"] if model["defense"] != "none")
    assert (short["steps"], long["steps"], long["unit"]) == (1, 2, "speaker")
    assert 2 < short["epsilon"] < 3 and 3.98 <= long["epsilon"] <= 4
    assert run(config)["results"] == results["results"]


def test_config_rejects_stack_with_early_stopping(config):
    with pytest.raises(InputError, match=r"'dpsgd'.*'early-stopping'") as error:
        run(config | {"defenses": [["early-stopping", "dpsgd"]]})
    assert error.value.code == "invalid_config"
