import random
from dataclasses import replace

import pytest
import torch

from tts_audit import Recipe, Record, Training, Unusable


@pytest.fixture(scope="module")
def trainee(create_backend):
    return create_backend().load_for_training()


@pytest.fixture(scope="module")
def records(make_clip):
    return [
        Record("short", make_clip(0.7, 16_000).wav(), "Take 2."),
        Record("long", make_clip(6.2, seed=1).wav(), "A longer line, with more tokens!"),
    ]


def compute_upstream_loss(trainer, records, training, mask_reference):
    from TTS.tts.layers.xtts.trainer.dataset import XTTSDataset

    def collate_items(items):
        return trainer.format_batch_on_device(dataset.collate_fn(items))

    samples = [
        {"text": record.text, "audio_file": record.source, "language": "en"} for record in records
    ]
    dataset = XTTSDataset(trainer.config, samples, trainer.xtts.tokenizer, 22_050, is_eval=True)
    if training:  # Use upstream's random reference spans, but keep the records in order.
        load = dataset.load_item

        def load_for_training(sample):
            dataset.is_eval = False
            item = load(sample)
            dataset.is_eval = True
            return item

        dataset.load_item = load_for_training
    random.seed(1)
    items = [dataset[index] for index in range(len(records))]
    batch = collate_items(items)
    for row, item in enumerate(items):  # Padding changes a clip's last code, so encode it alone.
        [codes] = collate_items([item])["audio_codes"]
        assert len(set(codes.tolist())) > 1
        batch["audio_codes"][row, : len(codes)] = codes
    if not mask_reference:
        batch["cond_idxs"] = None
    trainer.xtts.gpt.train(training)
    torch.manual_seed(1)
    return trainer.train_step(batch, None)[1]["loss"]


@pytest.mark.parametrize(
    ("batch_size", "training", "mask_reference"),
    [(2, True, True), (1, True, False), (2, False, False)],
)
def test_loss_and_gradients_match_upstream(
    trainee,
    upstream_trainer,
    records,
    patch_upstream_audio_io,
    batch_size,
    training,
    mask_reference,
):
    expected = compute_upstream_loss(
        upstream_trainer, records[:batch_size], training, mask_reference
    )
    examples = [trainee.example(record, record.audio()) for record in records[:batch_size]]
    trainee.module.train(training)
    random.seed(1)
    torch.manual_seed(1)
    loss = trainee.loss(examples)
    torch.testing.assert_close(loss, expected)
    actual_gradients = torch.autograd.grad(loss, list(trainee.module.parameters()))
    expected_gradients = torch.autograd.grad(expected, list(upstream_trainer.xtts.gpt.parameters()))
    torch.testing.assert_close(actual_gradients, expected_gradients)


def test_example_loss_is_finite_where_upstream_masks_all_targets(
    trainee, upstream_trainer, records, patch_upstream_audio_io, monkeypatch
):
    monkeypatch.setattr(random, "randint", min)  # The reference span starts at sample 0.
    assert compute_upstream_loss(upstream_trainer, records[:1], True, True).isnan()
    trainee.module.train()
    loss = trainee.example_loss(trainee.example(records[0], records[0].audio()))
    assert loss.isfinite()
    assert torch.autograd.grad(loss, trainee.module.mel_head.weight)[0].any()


def test_weight_decay_groups_match_upstream(trainee, upstream_trainer):
    names = {parameter: name for name, parameter in trainee.module.named_parameters()}
    groups = [sorted(names[p] for p in group["params"]) for group in trainee.parameter_groups()]
    assert groups == upstream_trainer.get_optimizer()._group_names


def test_saved_finetune_loads_in_backend_and_upstream(
    create_backend, release_directory, records, tmp_path
):
    from tts_audit_xtts.testing import load_upstream

    trainee = create_backend().load_for_training()
    list(Training(trainee, Recipe(steps=1, learning_rate=1e-2), records[:1]).run())
    trainee.save(tmp_path)
    trained = trainee.network.state_dict()
    for network in (create_backend().tuned(tmp_path).load().network, load_upstream(tmp_path)):
        state = network.state_dict()
        torch.testing.assert_close({key: state[key] for key in trained}, trained)
    base = torch.load(release_directory / "model.pth")["model"]
    changed = {key.split(".")[0] for key in base if not torch.equal(base[key], trained[key])}
    assert changed == {"gpt"}


def test_example_rejects_records_that_upstream_skips(trainee, records, make_clip):
    for overrides in (
        {"source": make_clip(0.45).wav()},
        {"source": make_clip(11.1, 8_000).wav()},
        {"text": "ᚠ"},
        {"text": "word " * 45},
    ):
        record = replace(records[0], **overrides)
        with pytest.raises(Unusable):
            trainee.example(record, record.audio())
