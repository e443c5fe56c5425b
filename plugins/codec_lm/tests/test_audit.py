import pytest

from tts_audit import create

UNUSED_TEXT_TOKEN_COUNT = 128_000 - 256
"""The text tokens of the released Orpheus that the byte-level test tokenizer never returns."""


@pytest.fixture
def small_vocabulary_orpheus_spec(backend_specs, tmp_path_factory, monkeypatch):
    """Return an Orpheus without the unused text tokens, whose logits would dominate the time."""
    from tts_audit_codec_lm import orpheus, testing

    for name in ("TEXT_PREFIX_TOKENS", "TEXT_SUFFIX_TOKENS", "SPEECH_SUFFIX_TOKENS"):
        tokens = [token - UNUSED_TEXT_TOKEN_COUNT for token in getattr(orpheus, name)]
        monkeypatch.setattr(orpheus, name, tokens)
    first_code_token = orpheus.FIRST_CODE_TOKEN - UNUSED_TEXT_TOKEN_COUNT
    monkeypatch.setattr(orpheus, "FIRST_CODE_TOKEN", first_code_token)
    vocab_size = first_code_token + orpheus.CODES_PER_FRAME * orpheus.CODEBOOK_SIZE
    directory = tmp_path_factory.mktemp("small_orpheus")
    testing.write_orpheus(directory, testing.TINY_DIMENSIONS | {"vocab_size": vocab_size})
    return backend_specs["orpheus"] | {"model": str(directory)}


@pytest.mark.slow
def test_audit_detects_leak_in_overfitted_csm(backend_specs, assert_leak_detected):
    assert_leak_detected(backend_specs["csm"], steps=150, learning_rate=5e-3)


@pytest.mark.slow
def test_audit_detects_leak_in_overfitted_orpheus_adapter(
    small_vocabulary_orpheus_spec, assert_leak_detected
):
    assert_leak_detected(
        small_vocabulary_orpheus_spec, steps=12, learning_rate=2e-2, lora={"rank": 16}
    )


def test_dpsgd_step_matches_per_example_loop(backend_specs, random_tone_corpus):
    testing = pytest.importorskip("tts_audit_dpsgd.testing")
    records = create("corpus", random_tone_corpus).read().records
    testing.check_against_plain_loop(create("backend", backend_specs["csm"]), records, "record")
