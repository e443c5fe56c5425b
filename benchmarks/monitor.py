"""Times the leakage monitor, and tests whether the checkpoint that it stops at passes a gate."""

import argparse
import csv
import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from common import create_parser, get_device_name, measure_time, print_table
from safetensors.torch import load_file
from transformers import Trainer, TrainingArguments

import tts_audit
from tts_audit_mini.network import Network
from tts_audit_mini.training import MiniTrainee
from tts_audit_monitor import LeakageCallback

CLIP_COUNT, TIMING_RUN_COUNT = 240, 3
BASE_SPEAKER_COUNT, OWNER_SPEAKER_COUNT, HELD_OUT_COUNT = 40, 40, 400
AT_FPR, MONITOR_MAX_TPR, GATE_MAX_TPR = 0.05, 0.10, 0.25
EPOCH_COUNT, EVALUATION_STEPS, LEARNING_RATE = 20, 25, 3e-4
QUIET = {"report_to": "none", "disable_tqdm": True, "dataloader_pin_memory": False}

MODEL_SCRIPT = """\
from pathlib import Path

import torch

from tts_audit import Audio
from tts_audit_mini.network import Network, tokenize
from tts_audit_mini.spectra import compute_log_mel
from tts_audit_mini.training import Example, MiniTrainee


def load_model(checkpoint):
    return MiniTrainee(Network.load(Path(checkpoint, "model.safetensors")).cpu())


@torch.no_grad()
def compute_loss(model, text, samples, sampling_rate, seed):
    mel = compute_log_mel(Audio(samples, sampling_rate))
    return model.loss_parts(Example(tokenize(text), mel, Network.summarize_reference(mel)))
"""


def pad(rows, key, value):
    return torch.nn.utils.rnn.pad_sequence([row[key] for row in rows], True, value)


def collate_rows(rows):
    batch = {
        "input_ids": pad(rows, "input_ids", 1),
        "attention_mask": pad(rows, "attention_mask", 0),
        "labels": pad(rows, "labels", -100),
    }
    if "speaker_embeddings" in rows[0]:
        batch["speaker_embeddings"] = pad(rows, "speaker_embeddings", 0)
    return batch


def build_token_model():
    """Return a Llama with random weights, and clips of 100 to 250 tokens."""
    config = transformers.LlamaConfig(
        vocab_size=4096,
        hidden_size=128,
        intermediate_size=512,
        num_hidden_layers=4,
        num_attention_heads=4,
    )
    clips = [torch.randint(4096, [length]) for length in torch.randint(100, 250, [CLIP_COUNT])]
    rows = [
        {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": tokens}
        for tokens in clips
    ]
    return transformers.LlamaForCausalLM(config), rows


def build_speecht5():
    """Return a SpeechT5 with random weights, and clips of 120 to 300 frames."""
    config = transformers.SpeechT5Config(
        hidden_size=128,
        encoder_layers=2,
        decoder_layers=2,
        encoder_attention_heads=4,
        decoder_attention_heads=4,
        encoder_ffn_dim=512,
        decoder_ffn_dim=512,
        speech_decoder_postnet_units=64,
        use_cache=False,
    )
    rows = [
        {
            "input_ids": torch.randint(4, 80, [length]),
            "attention_mask": torch.ones(length, dtype=torch.long),
            "labels": torch.randn(6 * length, 80),
            "speaker_embeddings": torch.randn(512),
        }
        for length in torch.randint(20, 50, [CLIP_COUNT]).tolist()
    ]
    return transformers.SpeechT5ForTextToSpeech(config), rows


def time_evaluation(model, rows, output_directory: Path) -> tuple[float, float]:
    """Return the minimum seconds of the monitor's evaluation and of the trainer's, on `rows`."""
    arguments = TrainingArguments(output_directory, label_names=["labels"], **QUIET)
    trainer = Trainer(model, arguments, collate_rows, eval_dataset=rows)
    trainer.remove_callback(transformers.PrinterCallback)
    monitor = LeakageCallback(trainer, rows[::2], rows[1::2]).monitor
    monitor.start_training(model)
    with torch.no_grad():  # The controls then run on losses that differ from the base's.
        for parameter in model.parameters():
            parameter += 1e-3 * torch.randn_like(parameter)
    times = [
        (measure_time(partial(monitor.evaluate, model, step)), measure_time(trainer.evaluate))
        for step in range(1 + TIMING_RUN_COUNT)
    ]
    monitor_seconds, trainer_seconds = np.min(times[1:], axis=0)
    return monitor_seconds, trainer_seconds


def run_speed(options: argparse.Namespace) -> None:
    table = []
    for name, build_model in {"Llama": build_token_model, "SpeechT5": build_speecht5}.items():
        torch.manual_seed(0)
        model, rows = build_model()
        seconds = time_evaluation(model, rows, options.output / "monitor-speed")
        figures = (f"{value:.2f}" for value in (*seconds, seconds[0] / seconds[1]))
        table.append([name, f"{model.num_parameters() / 1e6:.1f} M", *figures])
    print(f"{CLIP_COUNT} clips, batches of 8, on {get_device_name()}")
    print_table(["Model", "Parameters", "Monitor (s)", "Trainer (s)", "Ratio"], table)


class TrainableMini(Network):
    """The `mini` network, with the `forward` that the Trainer calls."""

    def forward(self, examples, return_loss=True):
        return {"loss": MiniTrainee(self).loss(examples)}


def compute_mini_losses(model, batch):
    return [MiniTrainee(model).loss_parts(example) for example in batch["examples"]]


def build_rows(records):
    trainee = MiniTrainee(Network())
    return [{"examples": trainee.example(record, record.audio())} for record in records]


def create_trainer(output_directory, weights, rows, held_out_rows=None, **arguments) -> Trainer:
    """Return a trainer of `mini`, from the checkpoint `weights` or from random weights."""
    torch.manual_seed(0)
    model = TrainableMini()
    if weights:
        model.load_state_dict(load_file(weights / "model.safetensors"))
    trainer = Trainer(
        model,
        TrainingArguments(output_directory, use_cpu=True, **QUIET, **arguments),
        lambda batch: {"examples": [row["examples"] for row in batch]},
        rows,
        held_out_rows,
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def run_command(*arguments: object) -> subprocess.CompletedProcess:
    command = [sys.executable, "-m", "tts_audit", *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)


def prepare_inputs(manifest: Path, directory: Path) -> None:
    """Pretrain `base` on some speakers, and write the `split` of other speakers' clips."""
    records = tts_audit.create("corpus", manifest).read().records
    speakers = sorted({record.speaker for record in records})
    np.random.default_rng(0).shuffle(speakers)
    base_speakers = speakers[:BASE_SPEAKER_COUNT]
    owner_speakers = speakers[BASE_SPEAKER_COUNT:][:OWNER_SPEAKER_COUNT]

    with manifest.open() as source, (directory / "list.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["audio", "text", "speaker"])
        for row in csv.DictReader(source):
            if row["speaker"] in owner_speakers:
                writer.writerow([manifest.parent / row["audio"], row["text"], row["speaker"]])
    shutil.rmtree(directory / "split", ignore_errors=True)
    options = ["--clips", HELD_OUT_COUNT, "--seed", 0, "--output", directory / "split"]
    holdout = run_command("holdout", directory / "list.csv", *options)
    holdout.check_returncode()
    print(holdout.stdout, flush=True)

    rows = build_rows(record for record in records if record.speaker in base_speakers)
    trainer = create_trainer(
        directory / "base", None, rows, num_train_epochs=8, learning_rate=2e-3, save_strategy="no"
    )
    trainer.train()
    trainer.save_model()


def run_gate(directory: Path, checkpoint: Path) -> list[object]:
    """Return the table cells of the gate of `checkpoint`, from `tts-audit run`."""
    (directory / "model.py").write_text(MODEL_SCRIPT)
    script = {"name": "script", "path": "model.py"}
    config = {
        "output": f"audit-{checkpoint.parent.name}",
        "target": script | {"checkpoint": str(checkpoint)},
        "base": script | {"checkpoint": "base"},
        "data": {"members": "split/train.csv", "nonmembers": "split/held-out.csv"},
        "gate": {"max_tpr": GATE_MAX_TPR, "at_fpr": AT_FPR},
    }
    (directory / "audit.yaml").write_text(json.dumps(config))
    process = run_command("run", directory / "audit.yaml", "--json")
    results = json.loads(process.stdout)
    gate = results["gate"]
    check = next(check for check in gate["checks"] if check["level"] == "record")
    result = next(result for result in results["results"] if result["level"] == "record")
    lower, upper = check["interval"]
    tpr = f"{check['tpr']:.1%} ({lower:.1%} to {upper:.1%})"
    status = f"{gate['status']} (exit status {process.returncode})"
    return [f"{result['auc']:.3f}", tpr, gate["candidates"], status]


def run_stopping(options: argparse.Namespace) -> None:
    directory = (options.output / "monitor-stopping").absolute()
    directory.mkdir(parents=True, exist_ok=True)
    if not (directory / "base/model.safetensors").exists():
        prepare_inputs(options.speech.absolute(), directory)
    members, nonmembers = (
        tts_audit.create("corpus", directory / "split" / name).read().records
        for name in ("train.csv", "held-out.csv")
    )
    rows, held_out_rows = build_rows(members), build_rows(nonmembers)
    create_finetuner = partial(
        create_trainer,
        weights=directory / "base",
        rows=rows,
        held_out_rows=held_out_rows,
        num_train_epochs=EPOCH_COUNT,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        eval_steps=EVALUATION_STEPS,
        save_steps=EVALUATION_STEPS,
        save_total_limit=1,
    )
    for name in ("stopped", "complete"):
        shutil.rmtree(directory / name, ignore_errors=True)

    trainer = create_finetuner(directory / "stopped", eval_strategy="steps")
    callback = LeakageCallback(
        trainer,
        rows,
        held_out_rows,
        compute_losses=compute_mini_losses,
        member_speakers=[record.speaker for record in members],
        nonmember_speakers=[record.speaker for record in nonmembers],
        randomized=True,
        max_tpr=MONITOR_MAX_TPR,
        at_fpr=AT_FPR,
    )
    trainer.add_callback(callback)
    trainer.train()
    print(f"{len(members)} members and {len(nonmembers)} non-members")
    print_table(
        ["Step", "AUC", "TPR", "Status"],
        [
            [item.step, f"{item.auc:.3f}", f"{item.tpr:.1%}", item.status]
            for item in callback.monitor.history
        ],
    )
    if callback.checkpoint is None:
        raise SystemExit("No checkpoint is under the monitor's limit.")

    trainer = create_finetuner(directory / "complete")
    trainer.train()
    checkpoints = {
        "base": directory / "base",
        "chosen": callback.checkpoint,
        "last": directory / f"complete/checkpoint-{trainer.state.global_step}",
    }
    table = []
    for name, path in checkpoints.items():
        loss = create_finetuner(directory / "complete", weights=path).evaluate()["eval_loss"]
        gate_cells = [""] * 4 if name == "base" else run_gate(directory, path)
        table.append([name, path.name, f"{loss:.4f}", *gate_cells])
    columns = ["Weights", "Directory", "Held-out loss", "AUC", "TPR", "Candidates", "Gate"]
    print_table(columns, table)


if __name__ == "__main__":
    parser = create_parser(__doc__, needs_speech=False)
    parser.add_argument(
        "speech",
        type=Path,
        nargs="?",
        help="a manifest of speechocean762's adults, to test stopping instead of speed",
    )
    options = parser.parse_args()
    (run_stopping if options.speech else run_speed)(options)
