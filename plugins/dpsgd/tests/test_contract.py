import pytest

from tts_audit import create
from tts_audit.testing import check_contract


@pytest.mark.parametrize("unit", ["record", "speaker"])
def test_dpsgd_satisfies_defense_contract(unit):
    check_contract(create("defense", {"name": "dpsgd", "unit": unit}))
