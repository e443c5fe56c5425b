import pytest

from tts_audit import create
from tts_audit.testing import check_contract


@pytest.mark.slow
def test_executor_satisfies_contract():
    check_contract(create("executor", {"name": "ray", "workers": 1}))
