"""No recording, copy or excerpt is on both sides of a split, and no listed recording is lost."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from tts_audit import Audio, AudioLink, InputError, Record, create
from tts_audit.api.clips import Clip
from tts_audit.audit import check
from tts_audit.config.schema import Split
from tts_audit.data.audio_stats import compute_audio_stats
from tts_audit.data.corpus_scan import CorpusScan, ListedRow
from tts_audit.data.split import sample_cohort
from tts_audit.runtime.store import Store
from tts_audit_corpora.holdout.units import assign_rows, find_units

SAMPLING_RATE = 8000


def make_audio(seed, duration=0.6):
    rng = np.random.default_rng(seed)
    sample_count = int(SAMPLING_RATE * duration)
    knots = rng.uniform(0.02, 0.2, int(30 * duration))
    envelope = np.interp(np.linspace(0, len(knots) - 1, sample_count), range(len(knots)), knots)
    return Audio(np.float32(envelope * rng.normal(size=sample_count)), SAMPLING_RATE)


def change_speed(audio, factor):
    return Audio(soxr.resample(audio.samples, audio.rate * factor, audio.rate), audio.rate)


def make_row(name, audio, text=None, **columns):
    (path := Path("wavs", f"{name}.wav")).parent.mkdir(exist_ok=True)
    path.write_bytes(audio.wav())
    return {"audio": str(path), "text": text or f"Secret {name}.", **columns}


def make_rows(indices, **columns):
    return [make_row(f"c{index}", make_audio(index), **columns) for index in indices]


def write_list(name, rows):
    path = Path(name).absolute()
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        is_array = path.suffix == ".json"
        path.write_text(json.dumps(rows) if is_array else "\n".join(map(json.dumps, rows)))
    return path


def read_list(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".json":
        return json.loads(path.read_text())
    lines = path.read_text().splitlines()
    return list(csv.DictReader(lines) if path.suffix == ".csv" else map(json.loads, lines))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_holdout(run_command):
    """Return a function that returns the training list, the held-out list and the printed text."""

    def run(path, seed=1):
        output = Path(f"split{seed}").absolute()
        result = run_command("holdout", str(path), "--output", str(output), "--seed", str(seed))
        assert result.exit_code == 0, result.output
        holdout_record = json.loads((output / "holdout.json").read_text())
        paths = [output / holdout_record[group]["list"] for group in ("members", "nonmembers")]
        return *paths, " ".join(result.output.split())

    return run


@pytest.fixture
def plan_audit(echo_backend, tmp_path):
    def plan(members, nonmembers, **options):
        lists = {"members": members, "nonmembers": nonmembers}
        data = {
            group: write_list(f"{group}.jsonl", rows) if isinstance(rows, list) else rows
            for group, rows in lists.items()
        }
        attack = {"level": "record", "extractor": "mel", "scorer": "mean"}
        config = {"output": tmp_path / "out", "target": echo_backend(), "attacks": [attack]}
        return check(config | {"data": data | options}, progress=False)

    return plan


ALTERATIONS = {
    "speed": lambda audio: (change_speed(audio, 1.01), "Other words {}"),
    "excerpt": lambda audio: (Audio(audio.cut(0.3137, 1.1).samples / 3, audio.rate), "Part {}"),
    "second recording": lambda audio: (Audio(audio.samples[::-1], audio.rate), "SECRET  c{}!"),
}


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_holdout_keeps_related_clips_together(run_holdout, plan_audit, alteration):
    rows = []
    for index in range(12):
        audio = make_audio(index, 1.6)
        copy, text = ALTERATIONS[alteration](audio)
        rows.append(make_row(f"c{index}", audio, pair=index))
        rows.append(make_row(f"copy{index}", copy, text.format(index), pair=index))
    train, held_out, output = run_holdout(write_list("all.csv", rows))
    pair_counts = Counter(row["pair"] for row in read_list(held_out))
    assert set(pair_counts.values()) == {2}
    assert "24 clips form 12 units" in output

    groups = plan_audit(train, held_out).groups
    assert groups.is_randomized
    units = {(c.record.columns["pair"], groups.unit_ids[c.stats.digest]) for c in groups.all_clips}
    assert len(groups.all_clips) == 24
    assert len(units) == len(set(groups.unit_ids.values())) == 12


@pytest.mark.parametrize(
    ("factor", "text"), [(1.01, "Secret c1."), (0.9, "Secret c1."), (1.01, "A")]
)
def test_audit_refuses_speed_copy(plan_audit, factor, text):
    copy = make_row("copy", change_speed(make_audio(1), factor), text)
    with pytest.raises(InputError, match="same recording at a different speed") as error:
        plan_audit(make_rows(range(3)), [*make_rows(range(3, 6)), copy])
    assert error.value.code == "invalid_data"
    assert "Secret" not in str(error.value)


@pytest.mark.parametrize("is_member_longer", [True, False])
def test_audit_refuses_excerpt(plan_audit, is_member_longer):
    audio = make_audio(9, 3)
    rows = [make_row("whole", audio), make_row("part", audio.cut(1.234, 2.5).at(22_050))]
    member, nonmember = rows if is_member_longer else rows[::-1]
    with pytest.raises(InputError, match="excerpt") as error:
        plan_audit([*make_rows(range(3)), member], [*make_rows(range(3, 6)), nonmember])
    assert error.value.code == "invalid_data"


@pytest.mark.parametrize(("speaker", "is_warned"), [("ann", True), ("", True), ("bob", False)])
def test_audit_warns_of_second_recording(plan_audit, speaker, is_warned):
    repeat = make_row("take", make_audio(9), "secret C1", speaker=speaker)
    nonmembers = [*make_rows(range(3, 6), speaker="ann"), repeat]
    groups = plan_audit(make_rows(range(3), speaker="ann"), nonmembers).groups
    assert len(groups.all_clips) == 7
    assert any("same text and speaker" in note for note in groups.notes) == is_warned
    assert len(groups.unit_ids) == 2 * is_warned


def write_kaldi(directory, prefixes, indices):
    """Write copies whose audio and text differ from the original's, so only ids relate them."""
    tables = {name: {} for name in ("wav.scp", "text", "utt2spk", "utt2uniq", "instruct")}
    for offset, prefix in prefixes.items():
        for index in indices:
            key = f"{prefix}v{index % 2}_{index}"
            row = make_row(key, make_audio(100 * offset + index))
            values = (
                row["audio"],
                row["text"],
                f"{prefix}v{index % 2}",
                f"v{index % 2}_{index}",
                key,
            )
            for table, value in zip(tables.values(), values, strict=True):
                table[key] = value
    tables["spk2age"] = dict.fromkeys(tables["utt2spk"].values(), "30")
    Path(directory).mkdir()
    for name, table in tables.items():
        Path(directory, name).write_text("".join(f"{k} {v}\n" for k, v in table.items()))
    return Path(directory).absolute()


def test_holdout_splits_kaldi_tables_by_original(run_holdout):
    directory = write_kaldi("data", {0: "", 1: "sp0.9-", 2: "rev1-"}, range(10))
    (directory / "utt2embedding.pt").write_bytes(b"\0")
    assert {record.speaker for record in create("corpus", directory).read().records} == {"v0", "v1"}
    *parts, output = run_holdout(directory)
    assert "utt2embedding.pt" in output
    originals = []
    for part in parts:
        tables = {
            path.name: dict(line.split(maxsplit=1) for line in path.read_text().splitlines())
            for path in part.iterdir()
        }
        assert tables["instruct"].keys() == tables["utt2uniq"].keys() == tables["text"].keys()
        assert tables["spk2age"].keys() == tables["spk2utt"].keys() == {*tables["utt2spk"].values()}
        originals += Counter(tables["utt2uniq"].values()).values()
    assert originals == [3] * 10


def test_audit_refuses_kaldi_copy_without_utt2uniq(plan_audit):
    lists = write_kaldi("train", {1: "sp0.9-"}, range(4)), write_kaldi("test", {0: ""}, range(3, 7))
    for directory in lists:
        (directory / "utt2uniq").unlink()
    with pytest.raises(InputError, match="copies of the same recording") as error:
        plan_audit(*lists)
    assert error.value.code == "invalid_data"


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".parquet"])
def test_holdout_replaces_links_when_every_clip_is_named(run_holdout, plan_audit, suffix):
    rows = make_rows(range(10))
    for row, named in zip(rows, [*rows[1:], rows[0]], strict=True):
        row |= {"name": Path(row["audio"]).stem, "ref_audio": named["audio"]}
        row |= {"ref_text": named["text"]}
    train, held_out, output = run_holdout(write_list(f"all{suffix}", rows))
    assert "now name a training clip" in output
    texts = {row["audio"]: row["text"] for row in read_list(train)}
    assert len(texts) + len(read_list(held_out)) == 10
    for row in read_list(train):
        assert texts[row["ref_audio"]] == row["ref_text"] != row["text"]
        assert row["name"] == Path(row["audio"]).stem
    assert plan_audit(train, held_out).groups.is_randomized


LINK_CELLS = {
    "path": lambda: {"speaker_wav": "./wavs/c3.wav"},
    "id": lambda: {"neighbor": "wavs/c3"},
    "nested": lambda: {"prompts": [{"path": "wavs/c3.wav"}]},
    "copy": lambda: {"ref_audio": make_row("ref", make_audio(3).at(24_000))["audio"]},
}


@pytest.mark.parametrize("form", LINK_CELLS)
def test_linked_clip_stays_in_training(run_holdout, plan_audit, form):
    rows = make_rows(range(10), **LINK_CELLS[form]())
    train, _, output = run_holdout(write_list("all.jsonl", rows))
    assert "kept in training" in output
    assert rows[3] in read_list(train)
    with pytest.raises(InputError, match=r"nonmembers\.jsonl, row 1") as error:
        plan_audit(rows[:3], rows[3:])
    assert error.value.code == "invalid_data"
    assert plan_audit(rows[3:], rows[:3]).trials


def test_source_recording_is_not_a_link(plan_audit):
    talk = make_row("talk", make_audio(0, 9))["audio"]
    rows = [
        make_row(f"c{index}", Audio.read(Path(talk), 1.5 * index, 1.5 * (index + 1)), source=talk)
        for index in range(6)
    ]
    assert plan_audit(rows[:3], rows[3:]).trials


def test_repeated_rows_are_one_recording(run_command, run_holdout, plan_audit):
    rows = make_rows(range(10))
    path = write_list("all.csv", rows * 3)
    listed = json.loads(run_command("corpus", str(path), "--json").stdout)
    assert [record["id"] for record in listed] == [f"wavs/c{index}" for index in range(10)]
    train, held_out, output = run_holdout(path)
    assert "Repeated rows count as one recording" in output
    counts = [Counter(row["audio"] for row in read_list(part)) for part in (train, held_out)]
    assert [*counts[0].values(), *counts[1].values()] == [3] * 10
    groups = plan_audit(train, held_out, skip_bad=True).groups
    assert groups.is_randomized
    assert len(groups.all_clips) == 10
    assert not any(groups.left_out.values())


def test_skip_bad_keeps_clips_that_share_an_id(plan_audit):
    lists = make_rows(range(3), id="a"), make_rows(range(3, 6))
    with pytest.raises(InputError, match="rename one") as error:
        plan_audit(*lists)
    assert error.value.code == "invalid_data"
    members = plan_audit(*lists, skip_bad=True).groups.clips["members"]
    assert len({clip.record.id for clip in members}) == 3


@pytest.mark.parametrize("has_long_recording", [False, True])
def test_audit_accepts_untranscribed_holdout(run_holdout, plan_audit, has_long_recording):
    make_rows(range(10))
    Path("wavs/c0.txt").write_text("The only transcript.")
    if has_long_recording:
        make_row("talk", make_audio(10, 22))
    train, held_out, _ = run_holdout("wavs")
    groups = plan_audit(train, held_out).groups
    assert groups.is_randomized
    assert sum(clip.record.text is not None for clip in groups.all_clips) == 1
    assert not any(clip.record.columns for clip in groups.all_clips)


def test_experiment_keeps_second_recordings_on_one_side():
    rows = [make_row(f"c{index}", make_audio(index), f"Text {index // 3}") for index in range(30)]
    config = {"output": "out", "base": "mini", "data": {"corpus": write_list("all.csv", rows)}}
    attack = {"level": "record", "extractor": "mel", "scorer": "mean"}
    records = check(config | {"attacks": [attack]}, progress=False).cohorts.audited.records
    members, nonmembers = (
        {row.clips[0].record.text for row in records if row.member is label}
        for label in (True, False)
    )
    assert members.isdisjoint(nonmembers)


AUDIO_STATS = [compute_audio_stats(make_audio(index, 0.3)) for index in range(24)]


@given(st.lists(st.integers(0, 30), min_size=24, max_size=24), st.integers(0, 99))
def test_split_never_divides_a_unit(labels, seed):
    clips = [
        Clip(Record(str(index), b"", "text"), stats) for index, stats in enumerate(AUDIO_STATS)
    ]
    unit_ids = {stats.digest: label for stats, label in zip(AUDIO_STATS[:14], labels, strict=False)}
    cohort = sample_cohort(clips, unit_ids, Split(records=6), seed, "corpus")
    nonmembers = [row.clips[0] for row in cohort.records if not row.member]
    parts = cohort.members, nonmembers, cohort.validation
    keys = [{unit_ids.get(clip.stats.digest, clip) for clip in part} for part in parts]
    assert len(cohort.members) == 6
    assert sum(map(len, keys)) == len(set().union(*keys))


@settings(max_examples=25)
@given(st.lists(st.none() | st.integers(0, 23), min_size=24, max_size=24), st.randoms())
def test_no_training_row_names_a_held_out_clip(targets, random):
    rows = []
    for index, target in enumerate(targets):
        links = () if target is None else (AudioLink(f"c{target}", "ref", f"row {index}"),)
        source = make_audio(index, 0.3).wav()
        record = Record(f"c{index}", source, f"text {index}", f"s{index % 3}", links=links)
        rows.append(ListedRow(record, Clip(record, AUDIO_STATS[index])))
    scan = CorpusScan([row.clip for row in rows], rows=rows)
    units = find_units(scan, 8, Store(Path(), writable=False))
    assigned = assign_rows(units, random.sample(units.drawable, 10)).rows
    held_out_ids = {row.record.id for row in assigned["nonmembers"]}
    named_ids = {link.target for row in assigned["members"] for link in row.record.links}
    assert held_out_ids.isdisjoint(named_ids)
    assert Counter(row.clip for part in assigned.values() for row in part) == Counter(scan.clips)
