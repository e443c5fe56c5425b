"""A rerun, `clean` and `report` delete or overwrite only what tts-audit wrote."""

import errno
import resource
import shutil
import signal
from pathlib import Path

import pytest

from tts_audit import AuditError
from tts_audit.results import output_directory as output
from tts_audit.runtime.store import Store
from tts_audit_report.commands import report

RELEASED = Path(__file__).with_name("format-1") / "with-store" / "out"
USER_FILES = (
    "exhibits/notes.txt",
    "exhibits/7-original.wav",
    "exhibits/court/a.pdf",
    "store/inventory.csv",
    "store/models/mine/model.safetensors",
    "store/generations/ab/abstract.txt",
    "store/scratch/draft.txt",
)


def write_user_files(directory, names=USER_FILES):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(name)


def list_private_files(directory):
    paths = (path for name in ("store", "exhibits") for path in (directory / name).rglob("*"))
    return {path.relative_to(directory).as_posix() for path in paths if path.is_file()}


@pytest.fixture
def config(echo_backend, write_clips):
    members, texts = write_clips("members", range(2), range(3))
    nonmembers, _ = write_clips("nonmembers", range(2), range(3, 6))
    return {
        "target": echo_backend(memorized_texts=texts),
        "data": {"members": members, "nonmembers": nonmembers},
    }


def test_rerun_and_clean_keep_user_files(run_audit, config, run_command):
    directory = run_audit(**config, report={"recordings": 2})[0].directory
    write_user_files(directory)
    run_audit(**config, report={"recordings": 1})
    assert (directory / "exhibits/0-original.wav").exists()
    assert not (directory / "exhibits/1-original.wav").exists()
    assert "data:audio" not in run_audit(**config)[0].report.read_text()

    result = run_command("clean", "out")
    assert f"did not write are kept: {len(USER_FILES)}" in result.output
    assert list_private_files(directory) == set(USER_FILES)
    assert not [path for path in directory.rglob("report.html") if "data:audio" in path.read_text()]


def test_rerun_renames_user_files_that_have_exhibit_names(run_audit, config):
    directory = run_audit(**config)[0].directory
    names = {"exhibits/index.json", "exhibits/0-original.wav"}
    write_user_files(directory, names)
    assert "data:audio" in run_audit(**config, report={"recordings": 1})[0].report.read_text()
    assert {path.read_text() for path in directory.glob("exhibits/*.kept-*")} == names


def test_clean_changes_nothing_in_directory_with_copied_results(run_command, tmp_path):
    project = tmp_path / "project"
    names = (*USER_FILES, "exhibits/index.json", "report.html")
    write_user_files(project, names)
    for name in ("results.json", "scores.csv"):
        shutil.copy(RELEASED / name, project)
    mode = project.stat().st_mode
    assert run_command("clean", "project").exit_code == 0
    assert [(project / name).read_text() for name in names] == list(names)
    assert project.stat().st_mode == mode
    assert not (project / output.MARKER_FILE).exists()


def test_clean_deletes_released_store_without_dot_files(run_command, tmp_path):
    shutil.copytree(RELEASED, tmp_path / "out", ignore=shutil.ignore_patterns(".*"))
    store = Store(tmp_path / "out/store")
    store.put("preflights", "vendor/voice@1", {"notes": []})
    next(store.directory.glob("generations/*/*")).write_bytes(b"damaged")
    key = "0" * 32
    write_user_files(store.directory, [f"evened/{key}.wav", f"resume/{key}/1-a", "mine.txt"])
    assert run_command("clean", "out").exit_code == 0
    assert [path.name for path in store.directory.iterdir()] == ["mine.txt"]


def test_failed_report_keeps_previous_report(tmp_path):
    shutil.copytree(RELEASED, directory := tmp_path / "out")
    report([str(directory)], standalone_mode=False)
    expected, names = (directory / "report.html").read_bytes(), sorted(directory.iterdir())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(AuditError) as error:
            report([str(directory)], standalone_mode=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (directory / "report.html").read_bytes() == expected
    assert sorted(directory.iterdir()) == names
    assert error.value.__cause__.errno == errno.EFBIG
