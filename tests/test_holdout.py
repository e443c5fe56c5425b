"""`tts-audit holdout`, and the audit of the lists that it writes."""

import csv
import json
import os
from collections import Counter
from pathlib import Path

import pytest
import yaml

import tts_audit
from tts_audit import Audio, InputError


def read_records(path):
    listing = tts_audit.create("corpus", Path(path).absolute()).read()
    assert not listing.problems
    return listing.records


def read_rows(path):
    return [(record.source.resolve(), record.text, record.speaker) for record in read_records(path)]


def get_list_paths(directory="split"):
    holdout_record = json.loads(Path(directory, "holdout.json").read_text())
    return [
        Path(directory, holdout_record[group]["list"]).absolute()
        for group in ("members", "nonmembers")
    ]


@pytest.fixture
def manifest(write_clips):
    return write_clips("all", range(8), range(6))[0]


LIST_FORMATS = {
    "list.csv": ("audio;text;speaker\n", "{audio};{text};{speaker}"),
    "metadata.csv": ("", "{audio}|{speaker}|EN|{text}"),
    "list.jsonl": ("", '{{"audio": "{audio}", "text": "{text}", "speaker": "{speaker}"}}'),
}


@pytest.mark.parametrize("name", LIST_FORMATS)
def test_output_lists_partition_input_lines(run_command, manifest, name):
    header, row_format = LIST_FORMATS[name]
    lines = [
        row_format.format(**row) for row in csv.DictReader(Path(manifest).read_text().splitlines())
    ]
    Path(name).write_text(header + "\n".join(lines))
    assert run_command("holdout", name, "--output", "split", "--clips", "16").exit_code == 0
    train, held_out = (path.read_text() for path in get_list_paths())
    assert all(text.startswith(header) for text in (train, held_out))
    assert sorted((train + held_out).replace(header, "").splitlines()) == sorted(lines)
    assert sorted(row for path in get_list_paths() for row in read_rows(path)) == sorted(
        read_rows(name)
    )


def test_no_whole_speaker_is_held_out_by_default(run_command, manifest):
    output = run_command("holdout", manifest, "--output", "split", "--clips", "20").output
    train, held_out = (
        Counter(record.speaker for record in read_records(path)) for path in get_list_paths()
    )
    assert (held_out.total(), held_out.keys()) == (20, train.keys())
    assert set(held_out.values()) == {2, 3}
    assert "20 held-out clips" in output


def test_speakers_option_holds_out_whole_speakers(run_command, manifest):
    output = run_command("holdout", manifest, "--output", "split", "--speakers", "2").output
    train, held_out = (
        Counter(record.speaker for record in read_records(path)) for path in get_list_paths()
    )
    assert len(held_out.keys() - train.keys()) == 2
    assert f"{held_out.total()} held-out clips" in output
    assert (
        "at most half"
        in run_command("holdout", manifest, "--output", "x", "--speakers", "5").output
    )


def test_seed_reproduces_split(run_command, manifest):
    run_command("holdout", manifest, "--output", "first")
    seed = json.loads(Path("first/holdout.json").read_text())["seed"]
    run_command("holdout", manifest, "--output", "again", "--seed", str(seed))
    run_command("holdout", manifest, "--output", "other")
    first, again, other = (
        get_list_paths(name)[1].read_text() for name in ("first", "again", "other")
    )
    assert first == again != other
    assert "holds other files" in run_command("holdout", manifest, "--output", "first").output


def test_copies_stay_in_one_list(run_command, manifest):
    with Path(manifest).open("a") as file:
        for record in read_records(manifest):
            audio = record.audio()
            Path(f"copy-{record.id}.wav").write_bytes(Audio(audio.samples / 2, audio.rate).wav())
            file.write(f"copy-{record.id}.wav,{record.text},copy-{record.id},{record.speaker}\n")
    run_command("holdout", manifest, "--output", "split", "--clips", "12")
    train, held_out = ({record.text for record in read_records(path)} for path in get_list_paths())
    assert held_out
    assert not train & held_out


def test_short_list_gets_passable_gate(run_command, manifest):
    output = run_command("holdout", manifest, "--output", "split").output
    assert "too few to pass a gate of 5%" in output
    [printed] = [yaml.safe_load(line) for line in output.splitlines() if "gate: {" in line]
    assert printed["gate"] == json.loads(Path("split/holdout.json").read_text())["gate"]
    assert printed["gate"]["max_tpr"] > printed["gate"]["at_fpr"] > 0.05


def test_max_tpr_below_fpr_is_rejected(run_command, manifest, run_audit, echo_backend):
    result = run_command("holdout", manifest, "--output", "split", "--at-fpr", "0.2")
    assert (result.exit_code, "must be above --at-fpr" in result.output) == (2, True)
    data = {"members": manifest, "nonmembers": manifest}
    with pytest.raises(InputError, match=r"max_tpr \(0.05\).* at_fpr") as error:
        run_audit(target=echo_backend(), data=data, gate={"at_fpr": 0.2})
    assert error.value.code == "invalid_config"


@pytest.mark.slow
def test_audit_verifies_holdout_record(run_command, manifest, run_audit, echo_backend):
    run_command("holdout", manifest, "--output", "split", "--clips", "20")
    train, held_out = get_list_paths()
    target = echo_backend(memorized_texts=tuple(record.text for record in read_records(train)))
    results, _ = run_audit(target=target, data={"members": train, "nonmembers": held_out})
    [result] = results["results"]
    assert result["verdict"] == "leak"
    assert result["epsilon"] is not None
    assert result["adjusted"] is None

    with pytest.raises(InputError) as error:
        run_audit(target=target, data={"members": held_out, "nonmembers": train})
    assert error.value.code == "swapped_lists"
    held_out.write_text("\n".join(held_out.read_text().splitlines()[:-1]))
    results, _ = run_audit(target=target, data={"members": train, "nonmembers": held_out})
    assert results["results"][0]["epsilon"] is None
    assert "count as chosen by you" in str(results["notes"])


def test_checkpoint_older_than_split_is_rejected(run_command, manifest, run_audit):
    tts_audit.create("backend", "mini").load_for_training().save(Path())
    os.utime(model := next(Path().glob("*.safetensors")), (1, 1))
    Path("old").mkdir()
    model.replace(Path("old", model.name))
    os.utime("old", (1, 1))
    run_command("holdout", manifest, "--output", "split")
    data = dict(zip(("members", "nonmembers"), get_list_paths(), strict=True))
    with pytest.raises(InputError) as error:
        run_audit(target={"name": "mini", "checkpoint": "old"}, data=data)
    assert error.value.code == "weights_predate_split"


def test_missing_nonmembers_error_names_both_options(run_audit, echo_backend, manifest):
    with pytest.raises(InputError) as error:
        run_audit(target=echo_backend(), data={"members": manifest})
    assert all(keyword in str(error.value) for keyword in ("holdout", "recipe", "fresh"))
