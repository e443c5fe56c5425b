import pytest

from tts_audit import create
from tts_audit.testing import check_contract


@pytest.mark.slow
def test_defense_satisfies_contract():
    speech = create("corpus", {"format": "generated", "speakers": 2, "sentences": 1}).read()
    check_contract(create("defense", "truncation"), speech.records)
