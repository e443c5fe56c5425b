from dataclasses import replace

import pytest
import torch

from tts_audit import Recipe, Training, Unusable, create, device, seed_everything


@pytest.mark.parametrize("batch_size", [1, 3])
def test_loss_and_gradients_match_upstream(
    create_backend, records, load_upstream_model, patch_upstream_audio_io, tmp_path, batch_size
):
    from f5_tts.model.dataset import CustomDataset, collate_fn
    from f5_tts.model.utils import convert_char_to_pinyin

    rows = []
    for record in records[:batch_size]:
        (tmp_path / record.id).write_bytes(record.source)
        [text] = convert_char_to_pinyin([record.text])
        rows.append({"audio_path": record.id, "text": text, "duration": record.audio().seconds})
    dataset = CustomDataset(rows)
    batch = collate_fn([dataset[index] for index in range(batch_size)])
    mels, lengths = batch["mel"].to(device()), batch["mel_lengths"].to(device())
    model, trainee = load_upstream_model().train(), create_backend().load_for_training()
    examples = [trainee.example(record, record.audio()) for record in records[:batch_size]]
    for seed in range(4):  # Includes seeds that drop the audio and text conditions.
        seed_everything(seed)
        expected = model(mels.permute(0, 2, 1), batch["text"], lens=lengths)[0]
        seed_everything(seed)
        loss = trainee.loss(examples) if batch_size > 1 else trainee.example_loss(examples[0])
        torch.testing.assert_close(loss, expected)
        torch.testing.assert_close(
            torch.autograd.grad(loss, list(trainee.module.parameters())),
            torch.autograd.grad(expected, list(model.parameters())),
        )


def test_loss_parts_add_up_to_upstream_loss_at_fixed_times(
    create_backend, records, load_upstream_model, compute_upstream_flow_loss
):
    model, trainee = load_upstream_model().eval(), create_backend().load_for_training()
    model.frac_lengths_mask, model.audio_drop_prob, model.cond_drop_prob = (1, 1), 0, 0
    example = trainee.example(records[0], records[0].audio())
    mels = example.mel[None].to(device())
    expected = compute_upstream_flow_loss(
        lambda: model(mels, [example.symbols])[0], example.mel.shape, seed=3
    )
    trainee.freeze()
    seed_everything(3)
    parts = trainee.loss_parts(example)
    assert (len(parts["frame"]), len(parts["offset"])) == example.mel.shape
    torch.testing.assert_close(parts["frame"].mean() + parts["offset"].mean(), expected)


def test_loss_probe_makes_four_forward_passes(create_backend, records, monkeypatch):
    from f5_tts.model import DiT

    forward, row_counts = DiT.forward, []

    def count_rows(self, inputs, *arguments):
        row_counts.append(len(inputs))
        return forward(self, inputs, *arguments)

    monkeypatch.setattr(DiT, "forward", count_rows)
    create("probe", "loss").load(create_backend())(records[0], records[0].audio(), 0)
    assert sum(row_counts) == 4


def test_recipe_matches_upstream_cli_defaults(create_backend, monkeypatch):
    from f5_tts.train.finetune_cli import parse_args

    monkeypatch.setattr("sys.argv", ["finetune"])
    official, recipe = parse_args(), create_backend().recipe
    adamw = torch.optim.AdamW([torch.zeros(1)]).defaults
    assert recipe == Recipe(
        epochs=official.epochs,
        learning_rate=official.learning_rate,
        batch_size=official.max_samples,
        batch_seconds=official.batch_size_per_gpu * 256 / 24_000,
        accumulation=official.grad_accumulation_steps,
        warmup_steps=official.num_warmup_updates,
        decay="linear",
        betas=adamw["betas"],
        weight_decay=adamw["weight_decay"],
        clip_norm=official.max_grad_norm,
    )


def test_saved_finetune_loads_in_backend_and_upstream(
    create_backend, records, load_upstream_model, tmp_path
):
    base = create_backend()
    trainee = base.load_for_training()
    list(Training(trainee, Recipe(steps=2, learning_rate=1e-2), records).run())
    trainee.save(tmp_path)
    tuned, state_dict = base.tuned(tmp_path), trainee.module.state_dict()
    assert tuned.describe()["weights"] == "online"
    assert (
        tuned.fingerprint()
        == create_backend(checkpoint=tmp_path).fingerprint()
        != base.fingerprint()
    )
    upstream_models = [load_upstream_model(tuned.checkpoint, use_ema) for use_ema in (True, False)]
    for model in (tuned.load_for_training().module, *upstream_models):
        torch.testing.assert_close(model.state_dict(), state_dict)
    base_state = base.load_for_training().module.state_dict()
    for name, parameter in trainee.module.named_parameters():
        assert not torch.equal(base_state[name], parameter)


@pytest.mark.parametrize(
    ("seconds", "reason"), [(0.29, "shorter than 0.3 s"), (30.1, "longer than 30 s")]
)
def test_example_rejects_clips_outside_duration_limits(
    create_backend, records, make_clip, seconds, reason
):
    record = replace(records[0], source=make_clip(seconds, 8_000).wav())
    with pytest.raises(Unusable, match=reason):
        create_backend().load_for_training().example(record, record.audio())
