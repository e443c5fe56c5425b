"""Datasets and lists in the formats that trainers use."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from pyarrow.parquet import write_table

import tts_audit
from tts_audit import Audio, InputError, create
from tts_audit.cli import main

TEXTS = [f"Sentence number {word}." for word in "one two three four five six".split()]  # noqa: SIM905
EXPECTED = [(text, f"s{n % 2}") for n, text in enumerate(TEXTS)]


def make_wav(number):
    return Audio(np.random.default_rng(number).normal(0, 0.1, 8000).astype("f4"), 8000).wav()


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_corpus(spec):
    listing = create("corpus", spec).read()
    assert not listing.problems
    for number, record in enumerate(listing.records):
        assert record.audio().equals(Audio.read(make_wav(number)))
    return [(record.text, record.speaker) for record in listing.records]


def write_clips(directory):
    for number in range(6):
        write_file(directory / f"{number}.wav", make_wav(number))


@pytest.fixture
def dataset():
    import datasets

    rows = [
        {"audio": {"bytes": make_wav(n), "path": f"{n}.wav"}, "text": text, "source": speaker}
        for n, (text, speaker) in enumerate(EXPECTED)
    ]
    return datasets.Dataset.from_list(rows).cast_column("audio", datasets.Audio(decode=False))


def write_shards(dataset, directory):
    (directory / "data").mkdir(parents=True)
    for n in range(2):
        dataset.shard(2, n).to_parquet(directory / f"data/train-0000{n}-of-00002.parquet")
    dataset.select([0]).to_parquet(directory / "data/test-00000-of-00001.parquet")
    return directory


def test_huggingface_reads_train_split_from_shards_and_saved_directory(dataset, tmp_path):
    import datasets

    assert read_corpus(write_shards(dataset, tmp_path / "hub")) == EXPECTED
    assert read_corpus({"path": tmp_path / "hub", "split": "test"}) == EXPECTED[:1]
    datasets.DatasetDict(train=dataset, test=dataset.select([0])).save_to_disk(tmp_path / "disk")
    assert read_corpus(tmp_path / "disk") == EXPECTED


def test_huggingface_downloads_only_one_split(dataset, tmp_path, monkeypatch):
    directory = write_shards(dataset, tmp_path / "hub")
    requested = []
    names = [file.relative_to(directory).as_posix() for file in directory.rglob("*.parquet")]
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda *_, **__: names)
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download",
        lambda _, allow_patterns, **__: requested.extend(allow_patterns) or directory,
    )
    assert read_corpus("someone/speech") == EXPECTED
    assert len(requested) == 2


def test_huggingface_reads_cosyvoice_parquet_with_tar_extension(tmp_path):
    rows = [
        {
            "utt": f"u{n}",
            "wav": "/gone.wav",
            "audio_data": make_wav(n),
            "text": text,
            "spk": speaker,
        }
        for n, (text, speaker) in enumerate(EXPECTED)
    ]
    write_table(pa.Table.from_pylist(rows), tmp_path / "parquet_000000000.tar")
    assert read_corpus(tmp_path / "parquet_000000000.tar") == read_corpus(tmp_path) == EXPECTED


def test_embedded_audio_is_loaded_lazily(dataset, tmp_path):
    [record, *_] = create("corpus", write_shards(dataset, tmp_path)).read().records
    assert not isinstance(record.source, bytes)


@pytest.mark.parametrize("suffix", [".lab", ".txt", ".normalized.txt", ".wav.txt", ".json"])
def test_directory_reader_reads_sidecar_transcript(tmp_path, suffix):
    for n, (text, speaker) in enumerate(EXPECTED):
        write_file(tmp_path / f"ann/audio_000{n}.wav", make_wav(n))
        content = json.dumps({"text": text, "speaker": speaker}) if suffix == ".json" else text
        write_file(tmp_path / f"ann/audio_000{n}{suffix}", content)
    expected = EXPECTED if suffix == ".json" else [(text, None) for text in TEXTS]
    assert read_corpus(tmp_path) == expected


def test_four_column_list_sets_language_per_row(tmp_path):
    write_clips(tmp_path)
    lines = [
        f"{n}.wav|{speaker}|{('EN', 'ZH')[n % 2]}|{text}"
        for n, (text, speaker) in enumerate(EXPECTED)
    ]
    path = write_file(tmp_path / "voice.list", "\n".join(lines))
    assert read_corpus(path) == EXPECTED
    output = CliRunner().invoke(main, ["corpus", str(path), "--json"]).stdout
    assert [row["language"] for row in json.loads(output)] == ["en", "zh"] * 3


@pytest.mark.parametrize(
    ("listed", "stored", "list_name"),
    [
        ("/content/drive/data/wavs/", "wavs", "list.csv"),
        ("D:\\voices\\ann\\", "ann", "list.csv"),
        ("data/wavs/", "data/wavs", "filelists/list.csv"),
        ("", "wav", "list.csv"),
        ("", "audio", "lists/list.csv"),
    ],
)
def test_audio_path_is_resolved_by_suffix(tmp_path, listed, stored, list_name):
    write_clips(tmp_path / "project" / stored)
    rows = [f"{listed}{n}.wav,{text},{speaker}" for n, (text, speaker) in enumerate(EXPECTED)]
    path = write_file(
        tmp_path / "project" / list_name, "\n".join(["AudioPath,txt,speakerID", *rows])
    )
    assert read_corpus(path) == EXPECTED
    assert not any(Path(r.id).is_absolute() for r in create("corpus", path).read().records)


def test_paths_with_same_suffix_are_reported_as_ambiguous(tmp_path):
    write_clips(tmp_path)
    path = write_file(
        tmp_path / "list.csv", "audio,text\n/x/ann/0.wav,Yes it is\n/x/bob/0.wav,No it is not"
    )
    assert "audio_folder" in create("corpus", path).read().problems[0]


def test_missing_files_are_reported_in_one_message(tmp_path):
    rows = "".join(f"/gone/{n}.wav,Some words\n" for n in range(1200))
    result = CliRunner().invoke(
        main, ["corpus", str(write_file(tmp_path / "a.csv", f"audio,text\n{rows}"))]
    )
    assert result.exit_code == 2
    assert len(result.stderr.splitlines()) < 5
    assert "1,200" in result.stderr
    assert "audio_folder" in result.stderr


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("clip|words\n0.wav|Yes it is\n1.wav|No it is not", "unknown_columns"),
        ("0.wav|ann\n1.wav|bob\n2.wav|ann", "no_text_column"),
    ],
)
def test_ambiguous_columns_are_rejected(tmp_path, content, code):
    write_clips(tmp_path)
    with pytest.raises(InputError, match=r"list\.txt") as caught:
        read_corpus(write_file(tmp_path / "list.txt", content))
    assert caught.value.code == code
    assert ("clip, words" in str(caught.value)) == (code == "unknown_columns")


def test_likely_speaker_column_is_noted(tmp_path):
    write_clips(tmp_path)
    path = write_file(tmp_path / "list.csv", "audio,text,narrator\n0.wav,Yes it is,ann")
    assert "narrator" in str(create("corpus", path).read().notes)


@pytest.mark.parametrize(
    ("name", "header", "directory"),
    [
        ("validated.tsv", "client_id\tpath\tsentence", "clips"),
        ("ss-corpus-en.tsv", "client_id\taudio_file\ttranscription", "audios"),
    ],
)
def test_common_voice_is_detected_in_extracted_archive(tmp_path, name, header, directory):
    write_clips(tmp_path / "cv-corpus-20.0/en" / directory)
    rows = [f"{speaker}\t{n}.wav\t{text}" for n, (text, speaker) in enumerate(EXPECTED)]
    write_file(tmp_path / "cv-corpus-20.0/en" / name, "\n".join([header, *rows]))
    assert read_corpus(tmp_path / "cv-corpus-20.0") == EXPECTED


def test_experiment_decodes_only_sampled_speakers(tmp_path, monkeypatch):
    rows = [f"s{n // 4}\t{n}.wav\tSentence number {n}" for n in range(400)]
    for number in range(400):
        write_file(tmp_path / f"clips/{number}.wav", make_wav(number))
    write_file(tmp_path / "validated.tsv", "\n".join(["client_id\tpath\tsentence", *rows]))
    opened = set()
    decode = Audio.read
    monkeypatch.setattr(
        Audio, "read", lambda file, *a, **k: opened.add(file) or decode(file, *a, **k)
    )
    config = {"output": tmp_path / "out", "base": "mini", "data": {"corpus": tmp_path}}
    tts_audit.check(config | {"split": {"speakers": 4}}, progress=False)
    assert 32 <= len(opened) <= 100


def test_corpus_command_does_not_transcribe(tmp_path, monkeypatch):
    write_clips(tmp_path)
    monkeypatch.setattr("tts_audit.runtime.model_cache.get_or_load_model", pytest.fail)
    result = CliRunner().invoke(main, ["corpus", str(tmp_path)])
    assert result.exit_code == 0
    assert "would transcribe" in result.output
