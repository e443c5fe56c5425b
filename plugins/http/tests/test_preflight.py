import itertools
import zlib
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tts_audit import Audio, AuditError
from tts_audit_http.permutation_test import compute_p_value


def ignore_seed(model):
    """Return `model` seeded by arrival order, which is reproducible only at `concurrency=1`."""
    seeds = itertools.count()
    return lambda text, reference, seed: model(text, reference, next(seeds))


@pytest.fixture
def model_variants(mock_models):
    def weak_cloning(text, reference, seed):
        """Return noisy audio with a variable duration, an abrupt end and weak pitch cloning."""
        rng = np.random.default_rng(seed)
        pitch = 150 * (mock_models.estimate_pitch(reference) / 150) ** 0.2 * rng.uniform(0.98, 1.02)
        samples = mock_models.make_tone(pitch, len(text) / rng.uniform(8, 22)).samples
        return Audio(samples + rng.normal(0, 0.1, len(samples)).astype("float32"), 24_000)

    def fixed_voice(text, reference, seed):
        return mock_models.clone_voice(text, mock_models.make_tone(150, 1), seed)

    def random_voice(text, reference, seed):
        return mock_models.clone_voice(
            text, mock_models.make_tone(np.random.default_rng(seed).uniform(90, 250), 1), seed
        )

    def drifting(text, reference, seed):
        return mock_models.clone_voice(text, mock_models.make_tone(100 + 5 * seed, 1), seed)

    return {"good": mock_models.clone_voice} | {
        f.__name__: f for f in [weak_cloning, fixed_voice, random_voice, drifting]
    }


@pytest.mark.parametrize("prompt_count", [1, 4])
@pytest.mark.parametrize("seeded", [True, False])
@pytest.mark.parametrize("variant", ["good", "weak_cloning"])
def test_preflight_passes_server_that_uses_reference(
    variant, seeded, prompt_count, model_variants, server, connect, prompts
):
    server.model = model_variants[variant] if seeded else ignore_seed(model_variants[variant])
    notes = connect(concurrency=1).preflight(prompts[:prompt_count])
    assert ["nondeterministic" in note for note in notes] == ([] if seeded else [True])
    assert len(server.requests) <= (9 if seeded else 30)


@pytest.mark.parametrize("prompt_count", [1, 4])
@pytest.mark.parametrize("seeded", [True, False])
@pytest.mark.parametrize("variant", ["fixed_voice", "random_voice", "drifting"])
def test_preflight_detects_ignored_reference(
    variant, seeded, prompt_count, model_variants, server, connect, prompts
):
    server.model = model_variants[variant] if seeded else ignore_seed(model_variants[variant])
    with pytest.raises(AuditError, match="ignore the reference") as error:
        connect(concurrency=1).preflight(prompts[:prompt_count])
    assert error.value.code == "preflight_failed"


@pytest.mark.parametrize("variant", ["good", "fixed_voice", "random_voice"])
def test_preflight_distinguishes_reference_seeded_rng_from_cloning(
    variant, model_variants, server, connect, prompts
):
    server.model = lambda text, reference, seed: model_variants[variant](
        text, reference, [seed, zlib.crc32(reference.samples.tobytes())]
    )
    issues = connect(preflight="warn").preflight(prompts)
    assert ["ignore the reference" in issue.message for issue in issues] == (
        [] if variant == "good" else [True]
    )


def test_preflight_passes_model_that_reproduces_memorized_clips(
    mock_models, server, connect, prompts
):
    memorized = {prompt.text: prompt.reference for prompt in prompts}
    server.model = lambda text, *rest: memorized.get(text) or mock_models.clone_voice(text, *rest)
    assert connect().preflight(prompts) == []


def test_warn_mode_returns_validity_issue(model_variants, server, connect, prompts):
    server.model = model_variants["fixed_voice"]
    [issue] = connect(preflight="warn").preflight(prompts)
    assert (issue.code, issue.blocks) == ("preflight_failed", "both")


@pytest.mark.parametrize("level", [0, 0.1])
def test_preflight_detects_silence(level, server, connect, prompts):
    server.model = lambda *_: Audio(np.full(24_000, level, "float32"), 24_000)
    with pytest.raises(AuditError, match="silence") as error:
        connect().preflight(prompts)
    assert error.value.code == "no_speech"


def test_preflight_tolerates_one_failing_prompt(server, connect, prompts):
    server.fail_requests(422, lambda request: request.fields["input"] == prompts[0].text)
    assert connect().preflight(prompts) == []


@pytest.mark.parametrize(
    ("get_kept_seconds", "message"),
    [(lambda seconds: seconds / 2, "too short"), (lambda _: 1.3, r"stop at 1\.3 s")],
)
def test_preflight_detects_truncation(
    get_kept_seconds, message, mock_models, server, connect, prompts
):
    def truncate(*query):
        audio = mock_models.clone_voice(*query)
        return audio.cut(0, get_kept_seconds(audio.seconds))

    server.model = truncate
    with pytest.raises(AuditError, match=f"truncate its audio.*{message}") as error:
        connect().preflight(prompts)
    assert error.value.code == "preflight_failed"


def test_preflight_passes_coincidentally_equal_durations(mock_models, server, connect, prompts):
    server.model = lambda text, *rest: mock_models.clone_voice("x" * (len(text) // 20 * 20), *rest)
    assert connect().preflight(prompts[:3]) == []


def test_preflight_passes_long_references_of_slow_speaker(mock_models, connect, prompts):
    slow = [
        replace(p, reference=mock_models.make_tone(100 + 30 * i, 8)) for i, p in enumerate(prompts)
    ]
    assert connect().preflight(slow) == []


def test_identical_repeats_are_queried_once(mock_models, server, connect, prompts):
    server.model = lambda text, reference, seed: mock_models.clone_voice(text, reference, 0)
    session = connect()
    [note] = session.preflight(prompts)
    before = len(server.requests)
    generations = session.speak(prompts[1], range(10))
    assert "sent once" in note
    assert len(server.requests) == before + 1
    assert len(generations) == 10 and all(
        isinstance(generation, Audio) for generation in generations
    )


def test_varying_repeats_are_all_queried(connect, prompts):
    session = connect()
    session.preflight(prompts)
    assert len({len(generation.samples) for generation in session.speak(prompts[1], range(5))}) == 5


@pytest.mark.parametrize("effect", [0, 0.5, 1])
def test_p_value_matches_scipy_exact_anova_for_one_feature(effect):
    groups = [0, 0, 0, 1, 1, 1, 2, 2, 2]
    values = np.random.default_rng(0).normal(size=9) + effect * np.array(groups)
    exact = stats.permutation_test(
        values.reshape(3, 3),
        lambda *samples, axis: stats.f_oneway(*samples, axis=axis).statistic,
        alternative="greater",
    )
    assert compute_p_value(values[:, None], groups) == pytest.approx(exact.pvalue, abs=0.025)
