from tts_audit import create
from tts_audit.testing import check_contract


def test_defense_satisfies_contract():
    check_contract(create("defense", "noise"))
