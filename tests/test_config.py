"""Loading and validation of a config."""

import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tts_audit import InputError, create
from tts_audit.config.file import read_yaml
from tts_audit.config.loading import DEFAULT_GATE_NONMEMBER_COUNT, load_config
from tts_audit.config.schema import Config
from tts_audit.decision import Limit
from tts_audit_corpora.holdout.sizing import find_nonmember_count


def get_errors(config, code="invalid_config"):
    with pytest.raises(InputError) as error:
        load_config(config)
    assert error.value.code == code
    return "\n".join(error.value.problems)


def test_all_errors_are_reported_with_their_keys():
    errors = get_errors(
        {
            "sead": 1,
            "data": {"corpus": "nowhere.csv"},
            "attacks": [
                {"extractor": "wavlmm", "repeats": 0},
                {"scorer": {"name": "lstm", "hiden": 3}},
            ],
        }
    )
    for expected in (
        "sead: unknown key; did you mean 'seed'?",
        "data.corpus: ",
        "nowhere.csv does not exist",
        "attacks[0].extractor: there is no extractor 'wavlmm'; did you mean 'wavlm'?",
        "attacks[0].repeats: ",
        "attacks[1].scorer.hiden: unknown key; did you mean 'hidden'?",
        "base: is required",
    ):
        assert expected in errors


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"attacks": [{"extractor": "ecapa", "scorer": "lstm"}]}, "needs frames"),
        (
            {"attacks": [{"level": "speaker", "extractor": "mel", "scorer": "lstm"}]},
            "record level only",
        ),
        ({"attacks": [{"scorer": "cosine"}]}, "level: speaker"),
        (
            {"attacks": [{"scorer": {"name": "lstm", "statistics": "variance"}, "repeats": 1}]},
            "at least 2",
        ),
        (
            {"base": {"name": "http", "protocol": "openai", "url": "http://127.0.0.1:1"}},
            "can't be fine-tuned",
        ),
        (
            {"attacks": [{"repeats": list(range(1, 41)), "draws": list(range(1, 41))}]},
            "limit of 1000",
        ),
        ({"gate": {"max_tpr": None}}, "gate.max_tpr: has no value"),
        ({"finetune": {"learning_rate": float("nan")}}, "finetune.learning_rate"),
    ],
)
def test_incompatible_config_is_rejected(experiment, change, expected):
    assert expected in get_errors(experiment | change)


def test_english_only_component_is_rejected_for_other_language(experiment):
    experiment["data"]["language"] = "de"
    assert "'text-perturbation' handles en only" in get_errors(
        experiment | {"attacks": [{"query": "text-perturbation"}]}
    )


def test_shadow_and_training_defense_require_base(experiment):
    corpus = experiment["data"]["corpus"]
    config = {"target": "mini", "data": {"members": corpus, "nonmembers": corpus}}
    assert "needs a shadow" in get_errors(config | {"attacks": [{"scorer": "lstm"}]})
    assert "needs `base`" in get_errors(config | {"defenses": ["early-stopping"]})


def test_list_is_sweep_unless_option_takes_list(experiment):
    attack = {
        "aligner": ["dtw", "pad"],
        "layers": [0, 1],
        "extractor": {"name": "mfcc", "coefficients": [10, 20]},
    }
    (points,) = load_config(experiment | {"attacks": [attack]}).attacks
    assert [point.sweep for point in points] == [
        {"aligner": aligner, "extractor.coefficients": count}
        for aligner in ("dtw", "pad")
        for count in (10, 20)
    ]
    assert {point.value.layers for point in points} == {(0, 1)}
    (points,) = load_config(experiment | {"attacks": [{"layers": [[0], [1, 2]]}]}).attacks
    assert [point.value.layers for point in points] == [(0,), (1, 2)]


def test_paths_are_relative_to_config_file(tmp_path, write_clips):
    write_clips("clips", [0], [0])
    (tmp_path / "a").mkdir()
    (tmp_path / "a/audit.yaml").write_text("output: 2027\nbase: mini\ndata: {corpus: ../clips.csv}")
    config = load_config(tmp_path / "a/audit.yaml")
    assert (config.output, config.data.corpus.path) == (tmp_path / "a/2027", tmp_path / "clips.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_yaml_avoids_implicit_type_conversions(tmp_path, encoding):
    text = "# Café\nlanguage: no\nid: 0024\nrate: 1e-5\nday: 2027-01-02\nflag: TRUE\nnone:\n"
    (tmp_path / "a.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    expected = {
        "language": "no",
        "id": "0024",
        "rate": 1e-5,
        "day": "2027-01-02",
        "flag": True,
        "none": None,
    }
    assert read_yaml(tmp_path / "a.yaml") == expected


@pytest.mark.parametrize(
    ("text", "code", "expected"),
    [
        ("seed: 1\nseed: 2", "invalid_yaml", "line 2: the key 'seed'"),
        ("data:\n\tcorpus: x", "invalid_yaml", "tabs"),
        ('output: "C:\\users\\me"', "invalid_yaml", "single quotes"),
        ("a: !!python/object/apply:os.getcwd []", "invalid_yaml", "line 1"),
        ("- a list", "invalid_config", "mapping"),
        ("a: &a [*a]", "config_too_large", "a.yaml"),
    ],
)
def test_invalid_yaml_error_names_cause(tmp_path, text, code, expected):
    (tmp_path / "a.yaml").write_text(text)
    assert expected in get_errors(tmp_path / "a.yaml", code)


@pytest.mark.slow
def test_oversized_config_is_rejected_within_resource_limits(tmp_path):
    aliases = "a0: &a0 [x, x]\n" + "".join(
        f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)
    )
    sweep_values = list(range(1, 200))
    sweep = yaml.safe_dump(
        {
            "data": {},
            "attacks": [
                dict.fromkeys(["repeats", "draws", "utterances", "top_layers"], sweep_values)
            ],
        }
    )
    for name, text in enumerate([aliases, "[" * 100_000, "#" * 2**20, sweep]):
        (tmp_path / f"{name}.yaml").write_text(text)
    script = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from tts_audit import InputError
from tts_audit.config.loading import load_config
for path in sys.argv[1:]:
    try:
        load_config(path)
    except InputError as error:
        print("limit of" in str(error))
"""
    process = subprocess.run(
        [sys.executable, "-c", script, *tmp_path.glob("*.yaml")], capture_output=True, text=True
    )
    assert process.stdout.split() == ["True"] * 4, process.stderr


KEYS = st.sampled_from(
    [*Config.model_fields, "name", "corpus", "path", "level", "epochs", "scorer", 3]
)
VALUES = st.recursive(
    st.none() | st.integers(-1, 3) | st.sampled_from(["mini", "mel", "speaker", "", "noise"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, VALUES, max_size=4))
def test_mapping_without_data_raises_input_error(raw):
    assert "data" in get_errors({key: value for key, value in raw.items() if key != "data"})


def test_create_builds_one_component():
    assert create("extractor", {"name": "mfcc", "coefficients": 13}).coefficients == 13
    assert create("extractor", "wavlm").model == "microsoft/wavlm-large"
    with pytest.raises(InputError, match="'aligner'") as error:
        create("alinger", "dtw")
    assert error.value.code == "unknown_kind"


def test_default_gate_nonmember_count_equals_holdout_size():
    assert find_nonmember_count(Limit(), 5000, 2500) == DEFAULT_GATE_NONMEMBER_COUNT
