import json
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score, roc_curve

from tts_audit import InputError
from tts_audit_monitor import LeakageMonitor

CLIP_COUNT = 40
IS_MEMBER = np.arange(2 * CLIP_COUNT) < CLIP_COUNT
NOISE = np.tile(np.random.default_rng(0).normal(0, 0.1, CLIP_COUNT), 2)
BASE, CLEAN, LEAKING = np.full(2 * CLIP_COUNT, 5.0), 4 + NOISE, 4 + NOISE - IS_MEMBER


class LossTable(torch.nn.Module):
    def __init__(self, losses):
        super().__init__()
        self.losses = losses


def create_monitor(directory, compute_losses=lambda model, clips: model.losses[clips], **options):
    members, nonmembers = range(CLIP_COUNT), range(CLIP_COUNT, 2 * CLIP_COUNT)
    return LeakageMonitor(
        members, nonmembers, compute_losses, directory, randomized=True, **options
    )


def run_loop(monitor, losses_by_step):
    monitor.start_training(LossTable(BASE))
    for step, losses in enumerate(losses_by_step, 1):
        monitor.evaluate(LossTable(losses), step)
        (path := monitor.directory / f"{step}.pt").touch()
        monitor.record_checkpoint(step, path)


def test_figures_match_sklearn_on_the_loss_decrease(tmp_path):
    rng = np.random.default_rng(1)
    decrease = rng.normal(0, 0.1, 2 * CLIP_COUNT) + 0.12 * IS_MEMBER
    monitor = create_monitor(tmp_path, at_fpr=0.2)
    run_loop(monitor, [BASE - decrease])
    fprs, tprs, _ = roc_curve(IS_MEMBER, decrease, drop_intermediate=False)
    assert monitor.history[0].auc == pytest.approx(roc_auc_score(IS_MEMBER, decrease))
    assert monitor.history[0].tpr == pytest.approx(tprs[fprs <= 0.2].max())
    assert monitor.checkpoint is None  # There is no limit to be under.


def test_base_losses_reveal_a_leak_that_clip_difficulty_hides(tmp_path):
    base = 20 + 30 * NOISE
    losses = base - 0.1 * IS_MEMBER + 0.01 * NOISE[::-1]
    monitor = create_monitor(tmp_path)
    monitor.start_training(LossTable(base))
    assert roc_auc_score(IS_MEMBER, -losses) < 0.6
    assert monitor.evaluate(LossTable(losses), 1).auc > 0.95


@pytest.mark.parametrize("limit", [{"max_auc": 0.7}, {"max_tpr": 0.3, "at_fpr": 0.1}])
def test_checkpoint_is_the_last_before_the_first_excess(tmp_path, limit):
    monitor = create_monitor(tmp_path, **limit)
    run_loop(monitor, [CLEAN, CLEAN, LEAKING, CLEAN])
    assert monitor.should_stop
    assert monitor.checkpoint == tmp_path / "2.pt"
    assert json.loads((tmp_path / ".tts-audit-selection.json").read_text()) == {"candidates": 4}
    monitor.checkpoint.unlink()
    assert monitor.checkpoint == tmp_path / "1.pt"


@pytest.mark.parametrize(
    ("losses", "code"),
    [
        (CLEAN * np.nan, "nonfinite_losses"),
        (np.append(CLEAN[:-1], np.inf), "nonfinite_losses"),
        (BASE, "same_model"),
    ],
)
def test_invalid_evaluation_is_logged_and_never_selected(tmp_path, caplog, losses, code):
    monitor = create_monitor(tmp_path, max_auc=0.7)
    run_loop(monitor, [CLEAN, losses])
    assert monitor.history[1].status == "invalid"
    assert code in monitor.history[1].issues
    assert monitor.history[1].metrics["leakage_valid"] == 0
    assert monitor.checkpoint == tmp_path / "1.pt"
    assert "step 2 is invalid" in caplog.text


def test_state_survives_json_and_is_judged_by_the_new_limit(tmp_path):
    monitor = create_monitor(tmp_path, max_auc=0.99)
    run_loop(monitor, [CLEAN, CLEAN - 0.1 * IS_MEMBER])
    state = json.loads(json.dumps(monitor.state_dict()))
    resumed = create_monitor(tmp_path, max_auc=0.6)
    resumed.load_state_dict(state)
    assert (monitor.checkpoint.name, resumed.checkpoint.name) == ("2.pt", "1.pt")
    assert resumed.state_dict()["base_losses"] == state["base_losses"]
    with pytest.raises(InputError) as error:
        LeakageMonitor([0, 1], [2, 3], None, tmp_path).load_state_dict(state)
    assert error.value.code == "state_mismatch"


def test_evaluation_repeats_its_noise_and_restores_rngs_and_modes(tmp_path):
    def sample_generators():
        return random.random(), np.random.rand(), torch.rand(()).item()

    def compute_losses(model, clips):
        assert not any(module.training for module in model.modules())
        samples.append(sample_generators())
        return CLEAN[clips]

    def seed_generators(seed):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)

    samples = []
    model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.BatchNorm1d(1).eval())
    monitor = create_monitor(tmp_path, compute_losses, batch_size=CLIP_COUNT)
    monitor.start_training(model)
    seed_generators(5)
    monitor.evaluate(model, 1)
    after_evaluation = sample_generators()
    seed_generators(5)
    assert after_evaluation == sample_generators()
    assert samples[:2] == samples[2:]
    assert [module.training for module in model.modules()] == [True, True, False]


@pytest.mark.parametrize(
    ("options", "step", "code"),
    [
        ({"max_tpr": 5}, 0, "invalid_limit"),
        ({"max_auc": 0.5}, 0, "invalid_limit"),
        ({"member_speakers": ["a"] * CLIP_COUNT}, 0, "invalid_clips"),
        ({"compute_losses": lambda model, clips: torch.tensor(1.0)}, 0, "invalid_losses"),
        ({"compute_losses": lambda model, clips: BASE[clips] * np.nan}, 0, "invalid_losses"),
        ({}, 10, "no_base_losses"),
    ],
)
def test_invalid_input_is_rejected_before_training(tmp_path, options, step, code):
    with pytest.raises(InputError) as error:
        create_monitor(tmp_path, **options).start_training(LossTable(BASE), step)
    assert error.value.code == code


@pytest.mark.slow
def test_ranks_get_the_figures_of_rank_zero_without_importing_a_trainer(tmp_path):
    script = """
import sys, numpy as np, torch
from tts_audit_monitor import LeakageMonitor

rank, directory = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=2)
losses, model = np.full(40, 5.0), torch.nn.Identity()
monitor = LeakageMonitor(
    range(20), range(20, 40), lambda _, clips: losses[clips], f"{directory}/{rank}",
    max_auc=0.7, randomized=True, distributed=True,
)
monitor.start_training(model)
losses += np.sin(np.arange(40) % 20) / 10
losses[:20] -= rank == 0
print(monitor.evaluate(model, 1).status, "lightning" in sys.modules, "transformers" in sys.modules)
torch.distributed.destroy_process_group()
"""
    command = [sys.executable, "-c", script]
    processes = [
        subprocess.Popen([*command, rank, tmp_path], stdout=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [output.split()[-3:] for output in outputs] == [["over_limit", "False", "False"]] * 2
    assert [(tmp_path / rank).exists() for rank in "01"] == [True, False]
