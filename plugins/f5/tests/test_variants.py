import random

import pytest
import torch

from tts_audit import InputError, Prompt, Request, create

DIMENSIONS = {"dim": 128, "depth": 1, "heads": 4, "dim_head": 16, "text_dim": 32, "conv_layers": 1}


@pytest.mark.parametrize(
    ("trained_variant", "wrong_variant"),
    [("F5TTS_Base", "F5TTS_v1_Base"), ("F5TTS_v1_Base", "F5TTS_Base")],
)
@pytest.mark.slow
def test_wrong_variant_is_detected_from_loss(
    create_backend, tmp_path, trained_variant, wrong_variant
):
    from tts_audit_f5.testing import write_model

    initial_weights = write_model(tmp_path / "initial", DIMENSIONS)
    vocab = initial_weights.with_name("vocab.txt")
    initial_weights = initial_weights.rename(tmp_path / "initial_weights.safetensors")
    backend = create_backend(checkpoint=initial_weights, variant=trained_variant, vocab=vocab)
    trainee = backend.load_for_training()
    corpus = create("corpus", {"format": "generated", "speakers": 2, "sentences": 2})
    records = corpus.read().records
    prompts = [Prompt(record.text, record.audio().cut(0, 1), record.text) for record in records]
    batch = [
        trainee.example(record, prompt.reference)
        for record, prompt in zip(records, prompts, strict=True)
    ]
    torch.manual_seed(0)
    random.seed(0)
    optimizer = torch.optim.Adam(trainee.module.parameters(), 3e-3)
    for _ in range(400):
        optimizer.zero_grad()
        trainee.loss(batch).backward()
        optimizer.step()
    trainee.save(tmp_path)
    requests = [Request(prompt, [0]) for prompt in prompts]
    synthesizer = create_backend(checkpoint=tmp_path, variant=trained_variant).load()
    assert len(list(synthesizer.speak_many(requests))) == len(requests)
    synthesizer = create_backend(checkpoint=tmp_path, variant=wrong_variant).load()
    with pytest.raises(InputError, match=f"`variant: {trained_variant}`") as error:
        next(synthesizer.speak_many(requests))
    assert error.value.code == "wrong_variant"
