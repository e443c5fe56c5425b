"""Every corpus reader passes the contract checks of `tts_audit.testing`."""

import json

import pytest

from tts_audit import create
from tts_audit.testing import check_contract, sample_records
from tts_audit_corpora.readers import list_readers
from tts_audit_corpora.readers.in_memory import InMemory

CUT = {
    "id": "c",
    "start": 0,
    "supervisions": [{"id": "s", "recording_id": "r", "start": 0, "duration": 1, "text": "Hi"}],
    "recording": {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}]},
}
LAYOUTS = {
    "audiofolder": ("a.wav", {"metadata.csv": "file_name,text\na.wav,Hi"}),
    "commonvoice": ("clips/a.mp3", {"validated.tsv": "client_id\tpath\tsentence\nc\ta.mp3\tHi"}),
    "f5": ("a.wav", {"metadata.csv": "audio_file|text\na.wav|Hi"}),
    "folder": ("a.wav", {}),
    "kaldi": ("a.wav", {"wav.scp": "a a.wav", "text": "a HI", "utt2spk": "a s"}),
    "lhotse": ("a.wav", {"cuts.jsonl": json.dumps(CUT)}),
    "librispeech": ("6/7/6-7-0.flac", {"6/7/6-7.trans.txt": "6-7-0 HI"}),
    "libritts": ("6/7/6_7_0_1.wav", {"6/7/6_7_0_1.normalized.txt": "Hi"}),
    "ljspeech": ("wavs/LJ001-0001.wav", {"metadata.csv": "LJ001-0001|Hi|Hi"}),
    "manifest": ("a.wav", {"list.csv": "audio,text,speaker\na.wav,Hi,s"}),
    "nemo": ("a.wav", {"train.json": '{"audio_filepath": "a.wav", "text": "Hi"}'}),
    "openslr83": ("sof_01_01.wav", {"line_index.csv": "EN1, sof_01_01, Hi"}),
    "vctk": ("wav48/p225/p225_001.wav", {"txt/p225/p225_001.txt": "Hi"}),
    "xtts": ("a.wav", {"metadata_train.csv": "audio_file|text|speaker_name\na.wav|Hi|s"}),
}
EMBEDDED_AUDIO_READERS = {"huggingface", "records"}


def test_embedded_audio_readers_pass_contract(tmp_path):
    import pyarrow.parquet

    rows = [{"audio": record.source, "text": record.text} for record in sample_records()]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "train.parquet")
    check_contract(create("corpus", {"format": "huggingface", "path": tmp_path}))
    check_contract(create("corpus", {"format": "records", "items": rows}))


@pytest.mark.parametrize(
    "name", sorted({reader.name for reader in list_readers()} - EMBEDDED_AUDIO_READERS)
)
def test_file_reader_passes_contract(name, tmp_path):
    audio_path, text_by_path = LAYOUTS[name]
    files = {path: text.encode() for path, text in text_by_path.items()}
    files[audio_path] = sample_records()[0].source
    for file, content in files.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_bytes(content)
    path = tmp_path / next(iter(text_by_path)) if name in ("manifest", "nemo") else tmp_path
    check_contract(create("corpus", {"format": name, "path": path}))


def test_infer_options_wraps_iterable_without_consuming_it():
    items = iter([{"text": "Hi"}])
    assert InMemory.infer_options(items) == {"items": items}
    assert list(items) == [{"text": "Hi"}]


@pytest.mark.parametrize("value", ["list.csv", {"path": "list.csv"}, 3, None])
def test_infer_options_returns_none_for_other_values(value):
    assert InMemory.infer_options(value) is None
