from tts_audit import create
from tts_audit.testing import check_contract


def test_backend_satisfies_contract(server):
    check_contract(create("backend", {"name": "http", "protocol": "openai", "url": server.url}))
