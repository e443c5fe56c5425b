import datasets
import peft
import pytest
import torch
import transformers
from transformers import Trainer, TrainingArguments

from tts_audit import InputError
from tts_audit_monitor import LeakageCallback
from tts_audit_monitor.transformers_losses import TrainerLosses

EVERY_TWO_STEPS = {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 2}


def create_trainer(model, groups, directory, collate=None, **arguments):
    """Return a trainer of 6 steps, which are 2 epochs of the `groups` fixture."""
    defaults = {"max_steps": 6, "learning_rate": 0.05, "report_to": "none", "disable_tqdm": True}
    arguments = TrainingArguments(directory, use_cpu=True, **defaults | arguments)
    return Trainer(model, arguments, collate, *groups)


def add_callback(trainer, groups, **options):
    trainer.add_callback(callback := LeakageCallback(trainer, *groups, randomized=True, **options))
    return callback


def list_checkpoints(directory):
    return sorted(path.name for path in directory.glob("checkpoint-*"))


def list_logged_steps(trainer, key):
    return [entry["step"] for entry in trainer.state.log_history if key in entry]


def collate_tokens(rows):
    def pad(key, value):
        tensors = [torch.as_tensor(row[key]) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, True, value)

    tokens = pad("input_ids", 0)
    return {"input_ids": tokens, "attention_mask": tokens > 0, "labels": pad("labels", -100)}


def create_token_rows(count):
    generator = torch.Generator().manual_seed(0)
    clips = [torch.randint(1, 16, [4 + index % 5], generator=generator) for index in range(count)]
    return [{"input_ids": tokens.tolist(), "labels": tokens.tolist()} for tokens in clips]


def create_llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=16, num_hidden_layers=1, **sizes)
    return transformers.LlamaForCausalLM(config)


def create_t5():
    sizes = {"d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    config = transformers.T5Config(vocab_size=16, decoder_start_token_id=0, **sizes)
    return transformers.T5ForConditionalGeneration(config)


def test_training_is_bit_identical_and_metrics_are_logged(create_model, groups, tmp_path):
    arguments = {"eval_strategy": "steps", "eval_steps": 4, "save_steps": 2, "logging_steps": 2}
    plain = create_trainer(create_model(), groups, tmp_path / "plain", **arguments)
    plain.train()
    trainer = create_trainer(
        create_model(),
        groups,
        tmp_path / "monitored",
        metric_for_best_model="leakage_auc",
        **arguments,
    )
    add_callback(trainer, groups)
    trainer.train()
    assert torch.equal(trainer.model.logits.weight, plain.model.logits.weight)
    assert list_logged_steps(trainer, "eval_leakage_tpr") == [2, 4, 6]
    assert list_logged_steps(trainer, "loss") == [2, 4, 6]
    assert trainer.state.best_metric > 0.95
    assert "eval_leakage_auc" not in trainer.evaluate()


@pytest.mark.parametrize(
    ("arguments", "expected_step", "expected_last_step"),
    [
        (EVERY_TWO_STEPS, 2, 4),
        ({"eval_strategy": "epoch", "save_strategy": "epoch"}, 3, 6),
        (EVERY_TWO_STEPS | {"save_strategy": "epoch"}, 3, 4),
        (EVERY_TWO_STEPS | {"eval_steps": 6}, 2, 4),
        (EVERY_TWO_STEPS | {"save_strategy": "best", "metric_for_best_model": "leakage_auc"}, 2, 4),
    ],
    ids=["steps", "epochs", "epoch-end save", "save without evaluation", "best"],
)
def test_stopping_keeps_the_checkpoint_under_the_limit(
    create_model,
    groups,
    create_scripted_losses,
    tmp_path,
    caplog,
    arguments,
    expected_step,
    expected_last_step,
):
    trainer = create_trainer(
        create_model(), groups, tmp_path, max_steps=9, save_total_limit=1, **arguments
    )
    compute_losses = create_scripted_losses(lambda: trainer.state.global_step, leak_step=4)
    callback = add_callback(trainer, groups, compute_losses=compute_losses, max_auc=0.7)
    trainer.train()
    assert trainer.state.global_step == expected_last_step
    assert list_checkpoints(tmp_path) == [f"checkpoint-{expected_step}"]
    assert callback.checkpoint == tmp_path / f"checkpoint-{expected_step}"
    assert str(callback.checkpoint) in caplog.text


def test_invalid_step_does_not_replace_the_checkpoint(
    create_model, groups, create_scripted_losses, tmp_path
):
    trainer = create_trainer(
        create_model(), groups, tmp_path, max_steps=4, save_total_limit=1, **EVERY_TWO_STEPS
    )
    compute_losses = create_scripted_losses(lambda: trainer.state.global_step, 9, nan_step=4)
    callback = add_callback(trainer, groups, compute_losses=compute_losses, max_auc=0.7)
    trainer.train()
    assert callback.checkpoint == tmp_path / "checkpoint-2"


@pytest.mark.slow
def test_resumed_peft_run_has_the_history_of_an_uninterrupted_one(tmp_path):
    rows = [row | {"text": "unused"} for row in create_token_rows(32)]
    groups = [datasets.Dataset.from_list(group) for group in (rows[:16], rows[16:])]

    def train(checkpoint):
        lora = peft.LoraConfig(target_modules=["v_proj"], lora_dropout=0.1, task_type="CAUSAL_LM")
        model = peft.get_peft_model(create_llama(), lora)
        trainer = create_trainer(
            model, groups, tmp_path, collate_tokens, max_steps=4, **EVERY_TWO_STEPS
        )
        callback = add_callback(trainer, groups, max_auc=0.99)
        trainer.train(checkpoint)
        return callback.monitor.state_dict()

    expected = train(None)
    assert [item["step"] for item in expected["history"]] == [2, 4]
    assert train(str(tmp_path / "checkpoint-2")) == expected


def test_resuming_an_unmonitored_run_needs_the_base(create_model, groups, tmp_path):
    create_trainer(create_model(), groups, tmp_path, max_steps=3).train()
    trainer = create_trainer(create_model(), groups, tmp_path)
    callback = add_callback(trainer, groups)
    with pytest.raises(InputError) as error:
        trainer.train(resume_from_checkpoint=True)
    assert error.value.code == "no_base_losses"
    callback.monitor.measure_base(create_model())
    trainer.train(resume_from_checkpoint=True)
    assert callback.monitor.history[-1].auc > 0.95


@pytest.mark.parametrize(
    ("create", "arguments", "expected_method"),
    [
        (create_llama, {}, "shifted_logits"),
        (create_t5, {}, "aligned_logits"),
        (create_t5, {"label_smoothing_factor": 0.5}, "single_clips"),
    ],
)
def test_default_losses_equal_the_trainers_loss_of_each_clip(
    tmp_path, create, arguments, expected_method
):
    def collate(rows):
        batch = collate_tokens(rows)
        if model.config.is_encoder_decoder:
            decoder_tokens = model.prepare_decoder_input_ids_from_labels(batch["labels"])
            batch["decoder_input_ids"] = decoder_tokens
        return batch

    torch.manual_seed(0)
    rows, model = create_token_rows(4), create().eval()
    trainer = create_trainer(model, (rows, rows), tmp_path, collate, **arguments)
    compute_losses = TrainerLosses(trainer, None)
    with torch.no_grad():
        losses = [loss.mean().item() for loss in compute_losses(model, rows)]
    assert compute_losses.method == expected_method
    assert losses == pytest.approx([trainer.evaluate([row])["eval_loss"] for row in rows], 1e-5)


def test_batched_speecht5_losses_equal_the_trainers_loss_of_each_clip(tmp_path):
    def collate(rows):
        frames = [row["labels"] for row in rows]
        batch = collate_tokens([row | {"labels": row["input_ids"]} for row in rows])
        return batch | {"labels": torch.nn.utils.rnn.pad_sequence(frames, True, -100)}

    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    config = transformers.SpeechT5Config(
        hidden_size=8,
        speech_decoder_prenet_dropout=0.0,  # It is active in eval mode too.
        speech_decoder_postnet_units=8,
        use_cache=False,
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
    )
    model = transformers.SpeechT5ForTextToSpeech(config).eval()
    rows = [
        row | {"labels": (1 + index) * torch.randn(20 + 6 * index, 80)}
        for index, row in enumerate(create_token_rows(3))
    ]
    trainer = create_trainer(model, (rows, rows), tmp_path, collate, label_names=["labels"])
    compute_losses = TrainerLosses(trainer, None)
    with torch.no_grad():
        losses = [loss.item() for loss in compute_losses(model, rows)]
    assert compute_losses.method == "speecht5"
    # The postnet's convolutions see the padding after a clip's last frames.
    assert losses == pytest.approx([trainer.evaluate([row])["eval_loss"] for row in rows], 1e-2)
