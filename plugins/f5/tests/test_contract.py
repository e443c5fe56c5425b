from tts_audit import create
from tts_audit.testing import check_contract


def test_backend_satisfies_contract(backend_spec):
    check_contract(create("backend", backend_spec))
