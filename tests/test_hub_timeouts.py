"""A huge `HF_HUB_*_TIMEOUT` does not make a download fail."""

import selectors
import socket

import pytest
from huggingface_hub import constants

import tts_audit


@pytest.mark.parametrize("name", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
@pytest.mark.parametrize("timeout", [30, 1_500_000_000])
def test_fetch_model_uses_timeout_that_selectors_accept(name, timeout, monkeypatch, tmp_path):
    def snapshot_download(*_, **__):
        """Wait for a socket with the configured timeout, as huggingface_hub 2 does."""
        first, second = socket.socketpair()
        with first, second, selectors.DefaultSelector() as selector:
            selector.register(first, selectors.EVENT_WRITE)
            selector.select(getattr(constants, name))
        return tmp_path

    monkeypatch.setattr(constants, name, timeout)
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    assert tts_audit.fetch_model(f"owner/{name}-{timeout}", ["*"]) == tmp_path
    assert getattr(constants, name) >= 30
