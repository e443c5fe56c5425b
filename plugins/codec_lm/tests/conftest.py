import numpy as np
import pytest
from scipy.signal import chirp

from tts_audit import Audio, create


@pytest.fixture
def float32_synthesis(monkeypatch):
    """Synthesize in float32 on a GPU too, so that tokens can equal upstream's."""
    monkeypatch.setattr("tts_audit_codec_lm.synthesis.gpu_has_bfloat16", lambda: False)


@pytest.fixture(scope="session")
def make_clip():
    def build_clip(seconds, seed=0):
        rng = np.random.default_rng(seed)
        times = np.arange(int(seconds * 24_000)) / 24_000
        tones = sum(chirp(times, low, seconds, high) for low, high in rng.uniform(80, 3500, (4, 2)))
        return Audio.read(Audio(0.1 * tones + rng.normal(0, 0.01, len(times)), 24_000).wav())

    return build_clip


@pytest.fixture(scope="session")
def backend_specs(tmp_path_factory):
    from tts_audit_codec_lm import testing

    csm, orpheus, snac = (tmp_path_factory.mktemp(name) for name in ("csm", "orpheus", "snac"))
    dimensions = testing.TINY_DIMENSIONS | {"initializer_range": 0.1}
    testing.write_csm(csm, testing.build_tiny_mimi(), dimensions, dimensions)
    testing.write_orpheus(orpheus, stop_token_bias=0.8)
    testing.write_snac(snac)
    return {
        "csm": {"name": "csm", "model": str(csm), "longest": 3},
        "orpheus": {"name": "orpheus", "model": str(orpheus), "codec": str(snac), "longest": 3},
    }


@pytest.fixture(scope="session", params=["csm", "orpheus"])
def backend_spec(request, backend_specs):
    return backend_specs[request.param]


@pytest.fixture(scope="session")
def create_backend(backend_specs):
    return lambda name, **options: create("backend", backend_specs[name] | options)
