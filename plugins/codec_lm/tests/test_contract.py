import pytest

from tts_audit import create
from tts_audit.testing import check_contract


@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.slow
def test_backend_satisfies_contract(backend_spec, reference):
    check_contract(create("backend", backend_spec | {"reference": reference}))
