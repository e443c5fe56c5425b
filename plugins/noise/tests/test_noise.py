import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tts_audit import Audio, InputError, Prompt, create

TONE = np.sin(np.arange(48000, dtype=np.float32) / 7)


def get_added_noise(spec, gain=0.5, seed=0):
    prompt = Prompt("say this", Audio(gain * TONE, 24000), "said this", "de")
    altered = create("defense", spec).alter(prompt, np.random.default_rng(seed))
    assert (altered.text, altered.reference_text) == ("say this", "said this")
    assert altered.language == "de"
    assert (altered.reference.rate, altered.reference.samples.dtype) == (24000, np.float32)
    assert np.array_equal(prompt.reference.samples, gain * TONE)
    return altered.reference.samples - prompt.reference.samples


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.floats(-10, 60), st.floats(1e-4, 1))
def test_noise_has_requested_snr_at_any_gain(snr_db, gain):
    noise = get_added_noise({"name": "noise", "snr_db": snr_db}, gain)
    assert 10 * np.log10(gain**2 / 2 / noise.var()) == pytest.approx(snr_db, abs=0.1)


def test_default_noise_is_white_gaussian_at_25_db_snr():
    noise = get_added_noise("noise")
    assert stats.kstest(noise, stats.norm(0, 0.5 / 2**0.5 * 10**-1.25).cdf).pvalue > 0.001
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.02


def test_noise_depends_only_on_rng():
    assert np.array_equal(get_added_noise("noise", seed=1), get_added_noise("noise", seed=1))
    assert not np.array_equal(get_added_noise("noise", seed=1), get_added_noise("noise", seed=2))


@pytest.mark.parametrize("snr_db", [float("nan"), 1e9, "loud"])
def test_invalid_snr_is_rejected(snr_db):
    with pytest.raises(InputError, match="snr_db"):
        create("defense", {"name": "noise", "snr_db": snr_db})
