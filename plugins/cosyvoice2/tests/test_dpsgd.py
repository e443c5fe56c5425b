import pytest

from tts_audit import create


@pytest.mark.parametrize("unit", ["record", "speaker"])
@pytest.mark.slow
def test_dpsgd_step_matches_per_example_loop(backend_spec, corpus, unit):
    testing = pytest.importorskip("tts_audit_dpsgd.testing")
    records = create("corpus", corpus).read().records
    testing.check_against_plain_loop(create("backend", backend_spec), records, unit)
