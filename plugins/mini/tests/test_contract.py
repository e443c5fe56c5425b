from tts_audit import create
from tts_audit.testing import check_contract


def test_backend_satisfies_contract():
    check_contract(create("backend", "mini"))


def test_corpus_satisfies_contract():
    check_contract(create("corpus", {"format": "generated", "speakers": 2, "sentences": 2}))
