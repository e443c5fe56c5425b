"""Tests on a real local Ray. Tasks are closures, because a worker can't import this module."""

import csv
import ipaddress
import os
import signal
import tempfile
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import tts_audit
from tts_audit import AuditError, InputError
from tts_audit.testing import sample_records

pytestmark = pytest.mark.slow

RAY = {"name": "ray", "workers": 2}


def get_ray_temp_directory():
    import ray

    return Path(ray.get_runtime_context().get_temp_dir())


@pytest.fixture(scope="module")
def run_tasks():
    """Yield the runner of a shared Ray. Assert that it leaks no process, file or variable."""
    import ray  # noqa: F401  # Sets RAY_CLIENT_MODE, so it must precede the snapshot.

    initial_state = set(psutil.Process().children(recursive=True)), set(os.environ)
    with tempfile.TemporaryDirectory(prefix="") as directory, pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", directory)
        with tts_audit.create("executor", RAY).start() as runner:
            session = get_ray_temp_directory()
            yield runner
            started = set(psutil.Process().children(recursive=True)) - initial_state[0]
        assert not session.exists() and not list(Path(directory).glob("ray*"))
    alive = psutil.wait_procs(started, timeout=20)[1]
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    assert not [name for name in set(os.environ) - initial_state[1] if name.startswith("RAY")]


def test_scores_match_local_executor(run_tasks, tmp_path):
    """Must run first, before the fixture's workers reserve the cores."""

    def run_audit(name, executor):
        config = {
            "base": "mini",
            "data": {"corpus": {"format": "generated", "speakers": 8, "sentences": 6}},
            "finetune": {"epochs": 1},
            "attacks": [{"probe": "both", "extractor": "mel", "scorer": "mean", "repeats": 2}],
        }
        tts_audit.run({**config, "output": tmp_path / name, "executor": executor})
        with (tmp_path / name / "scores.csv").open(newline="") as file:
            return {row["id"]: float(row["score"]) for row in csv.DictReader(file)}

    local = run_audit("local", "local")
    assert len(set(local.values())) > 10
    assert run_audit("ray", RAY) == pytest.approx(local, abs=1e-6)


def test_script_runs_in_a_worker(run_tasks, tmp_path):
    (tmp_path / "model.py").write_text(
        "def load_model(checkpoint): return 2\n"
        "def compute_loss(model, text, samples): return model * len(text)\n"
    )
    backend = tts_audit.create("backend", {"name": "script", "path": tmp_path / "model.py"})
    record = sample_records()[0]
    [losses] = run_tasks([lambda: backend.load_loss_model()(record, record.audio(), 0)])
    assert losses["loss"].tolist() == [2 * len(record.text)]


def test_workers_are_reused_across_tasks(run_tasks):
    processes = {*run_tasks([os.getpid] * 20), *run_tasks([os.getpid] * 20)}
    assert len(processes) <= 2 and os.getpid() not in processes


def test_worker_crash_retries_only_its_task(run_tasks, tmp_path):
    def make_task(index):
        def run_task():
            with (tmp_path / str(index)).open("a") as attempts:
                attempts.write("x")
            if index == 3 and (tmp_path / "3").read_text() == "x":
                os.kill(os.getpid(), signal.SIGKILL)
            return index

        return run_task

    assert sorted(run_tasks([make_task(index) for index in range(8)])) == list(range(8))
    attempts = [len((tmp_path / str(index)).read_text()) for index in range(8)]
    assert attempts == [1, 1, 1, 2, 1, 1, 1, 1]


def test_repeated_crashes_on_one_task_stop_run(run_tasks, monkeypatch):
    monkeypatch.setattr("tts_audit_ray.pool.MAX_CRASHES_PER_TASK", 2)
    with pytest.raises(AuditError, match="2 Ray workers") as error:
        list(run_tasks([lambda: os._exit(1)]))
    assert error.value.code == "workers_crashed"


@pytest.mark.parametrize(
    "error",
    [
        AuditError("Stop.", code="stopped"),
        InputError(["one", "two"], "invalid_data"),
        OSError(28, "No space left"),
    ],
)
def test_task_error_keeps_type_message_and_code(run_tasks, error):
    def fail():
        raise error

    with pytest.raises(Exception) as caught:
        list(run_tasks([fail]))
    assert (type(caught.value), str(caught.value)) == (type(error), str(error))
    for attribute in ("problems", "code"):
        assert getattr(caught.value, attribute, None) == getattr(error, attribute, None)


def test_node_without_store_access_is_rejected_before_any_task(run_tasks, tmp_path, monkeypatch):
    def task():
        (tmp_path / "ran").touch()

    # A relative path resolves differently in the workers, which simulates an unshared disk.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.mkdtemp", lambda dir: dir.mkdir() or dir)
    task.store = SimpleNamespace(directory=tmp_path, scratch=Path("unshared"))
    with pytest.raises(InputError) as error:
        list(run_tasks([task]))
    assert error.value.code == "store_not_shared"
    assert not (tmp_path / "ran").exists()


def test_ray_logs_omit_task_output_and_errors(run_tasks):
    def print_and_raise():
        print("a private transcript", flush=True)
        raise ValueError("a private transcript")

    with pytest.raises(ValueError, match="private"):
        list(run_tasks([print_and_raise]))
    directory = get_ray_temp_directory()
    files = [path for path in directory.rglob("*") if path.is_file()]
    assert files and directory.parent.stat().st_mode & 0o077 == 0
    assert not [path for path in files if b"a private transcript" in path.read_bytes()]


def test_ray_uses_only_loopback_and_no_dashboard(run_tasks):
    assert list(run_tasks([lambda: os.environ["RAY_USAGE_STATS_ENABLED"]])) == ["0"]
    endpoints, commands = [], []
    for process in psutil.Process().children(recursive=True):
        try:
            commands += process.cmdline()
            endpoints += [
                endpoint
                for connection in process.net_connections()
                for endpoint in (connection.laddr, connection.raddr)
                if endpoint
            ]
        except psutil.NoSuchProcess:
            continue
    addresses = {
        ipaddress.ip_address(endpoint.ip.removeprefix("::ffff:")) for endpoint in endpoints
    }
    assert addresses and all(address.is_loopback for address in addresses)
    assert not [argument for argument in commands if argument.endswith("dashboard.py")]


@pytest.mark.parametrize(
    ("nodes", "requested_count", "expected_plan"),
    [
        ([{"CPU": 2}], None, (1, 2, 0)),
        ([{"CPU": 2}], 3, (3, 0.666, 0)),
        ([{"CPU": 16}, {"CPU": 10}, {}], None, (6, 4, 0)),
        ([{"CPU": 4}, {"CPU": 64, "GPU": 8}, {"CPU": 13, "GPU": 2}], None, (10, 6, 1)),
        ([{"CPU": 64, "GPU": 8}], 2, (2, 8, 1)),
    ],
)
def test_plan_workers_fits_node_resources(nodes, requested_count, expected_plan):
    from tts_audit_ray.pool import plan_workers

    count, resources = plan_workers(nodes, requested_count)
    assert (count, resources["num_cpus"], resources["num_gpus"]) == expected_plan


def test_plan_workers_rejects_more_workers_than_gpus():
    from tts_audit_ray.pool import plan_workers

    with pytest.raises(InputError, match="2 GPUs") as error:
        plan_workers([{"CPU": 8, "GPU": 2}], 3)
    assert error.value.code == "too_many_workers"
