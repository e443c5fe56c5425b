"""Manifests as different editors save them, and malformed ones."""

import contextlib
import csv
import gzip
import io
import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tts_audit import InputError, create, read_text
from tts_audit_corpora.readers import list_readers

VALID_MANIFEST = "audio,text,speaker\nw/01.wav,Café at nine,007\nw/02.wav,It\u2019s late,008\n"
EXPECTED_ROWS = [
    ("w/01", "01.wav", "Café at nine", "007"),
    ("w/02", "02.wav", "It\u2019s late", "008"),
]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lists")
    (directory / "w").mkdir()
    for name in ("01.wav", "02.wav", "03.wav", "03.mp3", "e\u0301.wav"):
        (directory / "w" / name).touch()
    return directory


def read_manifest(directory, content, name="list.csv", **options):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return create("corpus", {"path": directory / name, **options}).read()


def get_valid_rows(listing):
    assert not listing.problems
    assert all(record.source.exists() for record in listing.records)
    return [(r.id, r.source.name, r.text, r.speaker) for r in listing.records]


MANIFEST_VARIANTS = {
    **{encoding: VALID_MANIFEST.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    **{f"separator {s!r}": VALID_MANIFEST.replace(",", s) for s in (";", "\t", "|", ", ", " | ")},
    **{
        f"line end {e!r}": VALID_MANIFEST.replace("\n", e)
        for e in ("\r\n", "\r", ",\n", "\n,,\n \n")
    },
    "header": VALID_MANIFEST.replace("audio,text,speaker", "Audio File , TEXT,Speaker ID"),
    "title": "My clips, 2024\n,,\n" + VALID_MANIFEST,
    "excel's hint": "sep=;\n" + VALID_MANIFEST.replace(",", ";"),
    "quoted": '"' + VALID_MANIFEST.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "backslashes": VALID_MANIFEST.replace("w/", ".\\w\\"),
    "no extensions": VALID_MANIFEST.replace(".wav", ""),
    "capital extensions": VALID_MANIFEST.replace(".wav", ".WAV"),
    "decomposed": VALID_MANIFEST.replace("é", "e\u0301").replace(" at", "\u00a0at"),
    "joined files": VALID_MANIFEST.replace("w/02", "\ufeffaudio,text,speaker\nw/02"),
    "pandas index": "," + VALID_MANIFEST.replace("w/", "0,w/"),
}


@pytest.mark.parametrize("variant", MANIFEST_VARIANTS)
def test_manifest_variants_give_same_records(directory, variant):
    assert get_valid_rows(read_manifest(directory, MANIFEST_VARIANTS[variant])) == EXPECTED_ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["", "é", "It is £5", "a: Zoë", "“Hi there” …", "à è ì ò ù", "ação"]
)
def test_read_text_decodes_short_files_exactly(directory, text, encoding):
    (directory / "short").write_bytes(text.encode(encoding))
    assert read_text(directory / "short", 99) == text


def test_short_utf8_list_with_one_cjk_character_is_read(directory):
    listing = read_manifest(directory, "audio|text|speaker\r\n0.wav|日|00\r\n")
    assert listing.records[0].text == "日"


@pytest.mark.parametrize(
    "data",
    [
        "Сегодня".encode("cp1251"),
        b"hello there " * 999 + "Сегодня".encode("cp1251") + b" and so on" * 99,
        "今天天气很好".encode("gbk"),
        "é".encode() + b"\xe9",
        b"PK\0\0\xff",
    ],
    ids=len,
)
def test_unsupported_encodings_are_rejected(directory, data):
    with pytest.raises(InputError, match=r"list\.csv") as caught:
        read_manifest(directory, b"audio,text\na.wav," + data)
    assert caught.value.code == "unknown_encoding"


@pytest.mark.parametrize("extension", [".wav", ""])
@pytest.mark.parametrize(
    "texts", [('"Open it', "Shut"), ('"Open it', 'Shut it"'), ('"Go" she said', 'A 5" nail')]
)
def test_unpaired_quotes_do_not_merge_rows(directory, texts, extension):
    body = "".join(f"w/0{n}{extension},{text},s\n" for n, text in enumerate(texts, 1))
    rows = get_valid_rows(read_manifest(directory, "audio,text,speaker\n" + body))
    assert tuple(text for _, _, text, _ in rows) == texts


@pytest.mark.parametrize("row", ["w/01.wav,Secret, word,s", "w/01.wav,Secret, word,", "w/01.wav,s"])
def test_wrong_cell_count_is_reported_without_row_content(directory, row):
    listing = read_manifest(directory, f"audio,text,speaker\n\n{row}\nw/02.wav,Fine,s\n")
    (problem,) = listing.problems
    assert problem.startswith("list.csv, row 3: the list has") and "Secret" not in problem
    assert [record.origin for record in listing.records] == ["list.csv, row 4"]


def test_data_row_above_header_is_reported(directory):
    listing = read_manifest(directory, "w/03.wav,Early,s\n" + VALID_MANIFEST)
    assert listing.problems[0].startswith("list.csv, row 1: it is above the header")


def test_windows_and_decomposed_paths_are_resolved(directory):
    listing = read_manifest(directory, "audio,text\nC:\\Users\\me\\W\\01.wav,One\nw/é.wav,Two\n")
    assert [row[1] for row in get_valid_rows(listing)] == ["01.wav", "e\u0301.wav"]
    assert "end of the listed path: list.csv, row 2" in listing.notes[0]


def test_files_with_same_stem_get_unique_ids(directory):
    listing = read_manifest(directory, "audio,text\nw/03.wav,One\nw/03.mp3,Two\nw/03,Three\n")
    assert [record.id for record in listing.records] == ["w/03.wav", "w/03.mp3"]
    assert "03.mp3 or 03.wav" in listing.problems[0]


def test_manifest_keeps_ids_and_extra_columns_except_transcripts(directory):
    text = "id,audio,text,Gender,raw text\n0010,w/01.wav,,f,Private\n"
    (record,) = read_manifest(directory, text).records
    assert (record.id, record.text, record.columns) == ("0010", "", {"gender": "f"})


def test_transcription_requires_opt_in(directory):
    text = "audio,words\nw/01.wav,One\n"
    assert "`text_column`, or set `transcribe: true`" in read_manifest(directory, text).problems[0]
    assert read_manifest(directory, text, text_column="Words").records[0].text == "One"
    assert read_manifest(directory, text, transcribe=True).records[0].text is None


def test_missing_and_similar_speakers_are_reported(directory):
    listing = read_manifest(
        directory, "audio,text,speaker\na,A,Ann\nb,B,ann.\nc,C,\nd,D,07\ne,E,7\n"
    )
    assert [note.rpartition(": ")[2] for note in listing.notes] == ["list.csv, row 4", "07 and 7"]
    assert listing.problems[0].startswith("list.csv, row 3: its speaker 'ann.' is nearly 'Ann'")


@pytest.mark.parametrize("separator", "|\t;,")
def test_headerless_list_accepts_any_separator(directory, separator):
    listing = read_manifest(directory, 'w/01|One\nw/02|"A ""b"", c; d"\n'.replace("|", separator))
    assert [row[2] for row in get_valid_rows(listing)] == ["One", 'A "b", c; d']


def test_comma_in_transcript_is_not_inferred_as_speaker_column(directory):
    with pytest.raises(InputError) as caught:
        read_manifest(directory, "w/01,Well, it is late\nw/02,Yes, it is\n")
    assert caught.value.code == "missing_header"


def test_transcript_in_audio_column_is_not_disclosed(directory):
    listing = read_manifest(directory, "audio,text\nMy secret words,w/01.wav\n")
    assert not listing.records and "secret" not in listing.problems[0]


TRANSCRIPTS = st.text(st.sampled_from("ab é日\"',;|\t\n\\=#"), min_size=1, max_size=12)


@given(
    st.lists(TRANSCRIPTS, min_size=1, max_size=5), st.sampled_from(",;|\t"), st.sampled_from([0, 1])
)
def test_csv_writer_output_round_trips(directory, texts, separator, quoting):
    buffer = io.StringIO()
    table = [(f"{n}.wav", text, f"0{n}") for n, text in enumerate(texts)]
    writer = csv.writer(buffer, delimiter=separator, quoting=quoting)
    writer.writerows([("audio", "text", "speaker"), *table])
    records = read_manifest(directory, buffer.getvalue().encode()).records
    assert [(r.source.name, r.text, r.speaker) for r in records] == [
        (name, " ".join(text.split()), speaker) for name, text, speaker in table
    ]


LHOTSE = {"start": 0, "recording": {"sources": [{"type": "file", "channels": [0], "source": "a"}]}}
WRITERS = {
    "nemo": lambda name, text: json.dumps({"audio_filepath": name, "text": text}),
    "lhotse": lambda name, text: json.dumps(
        LHOTSE | {"supervisions": [{"id": name, "start": 0, "duration": 1, "text": text}]}
    ),
    "ljspeech": lambda name, text: f"{name}|{text}|{text}",
    "openslr83": lambda name, text: f"EN1, {name}, {text}",
    "librispeech": lambda name, text: f"{name} {text}",
    "libritts": lambda name, text: f"{name}\tRaw\t{text}",
    "kaldi": lambda name, text: f"{name} {text}",
}
LIST_FILE_NAMES = {
    "openslr83": "line_index.csv",
    "librispeech": "1-1.trans.txt",
    "libritts": "1_1.trans.tsv",
    "kaldi": "text",
    "lhotse": "cuts.jsonl",
    "vctk": "speaker-info.txt",
    "commonvoice": "validated.tsv",
}
CLIP_IDS = ["sof_1_1", "sof_1_2", "sof_2_1"]


def read_layout(directory, layout, content):
    root = directory / layout
    for name in ("txt", "wav48"):
        (root / name).mkdir(parents=True, exist_ok=True)
    for name in CLIP_IDS:
        (root / f"{name}.wav").touch()
    if layout == "kaldi":
        (root / "wav.scp").write_text("".join(f"{name} {name}.wav\n" for name in CLIP_IDS))
    file = root / LIST_FILE_NAMES.get(
        layout, "manifest.json" if layout == "nemo" else "metadata.csv"
    )
    file.write_bytes(content)
    assert all(reader.recognises(file) >= 0 for reader in list_readers())
    return create("corpus", {"format": layout, "path": root}).read()


@pytest.mark.parametrize("layout", WRITERS)
@settings(max_examples=15)
@given(
    st.lists(st.text("aé日 ,;'\"", max_size=9), min_size=3, max_size=3), st.permutations(CLIP_IDS)
)
def test_reader_returns_every_row_with_unique_id(directory, layout, texts, names):
    written = {name: f"So {text}." for name, text in zip(names, texts, strict=True)}
    content = "\r\n".join(WRITERS[layout](*row) for row in written.items())
    listing = read_layout(directory, layout, content.encode("utf-8-sig"))
    assert not listing.problems
    assert {r.id: r.text for r in listing.records} == {
        name: " ".join(text.split()) for name, text in written.items()
    }


@pytest.mark.parametrize("layout", [reader.name for reader in list_readers()])
@settings(max_examples=25)
@given(st.data())
def test_reader_handles_corrupt_list(directory, layout, data):
    text = VALID_MANIFEST
    if layout in WRITERS:
        text = "\n".join(WRITERS[layout](clip_id, "Words") for clip_id in CLIP_IDS)
    fragments = st.sampled_from(
        [*'\0\n\t"|,/{}[]', "", "null", "[]", "\\ud800", "1e999", "x" * 300]
    )
    for _ in range(data.draw(st.integers(1, 4))):
        index = data.draw(st.integers(0, len(text)))
        text = text[:index] + data.draw(fragments) + text[index + data.draw(st.integers(0, 9)) :]
    with contextlib.suppress(InputError):
        listing = read_layout(directory, layout, text.encode())
        assert listing.records or listing.problems
        assert "Words" not in str(listing.problems)


def test_recognises_never_raises_or_blocks(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "cuts.jsonl.gz").write_bytes(b"\x1f\x8b\x08 damaged")
    for path in (tmp_path, *tmp_path.iterdir(), tmp_path / "absent", tmp_path / ("x" * 999)):
        assert all(reader.recognises(path) <= 10 for reader in list_readers())


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")
@pytest.mark.slow
def test_oversized_lists_are_rejected_within_memory_limit(tmp_path):
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(2**33)
    (tmp_path / "packed.jsonl.gz").write_bytes(gzip.compress(b" " * 2**24, 1) * 200)
    (tmp_path / "rows.csv").write_text("audio,text\n" + "a,b\n" * 5_000_001)
    (tmp_path / "line.csv").write_text("audio,text\n" + "," * 2**18)
    (tmp_path / "value.json").write_text("[" + "{}," * 2**23)
    script = """
import pathlib, resource, sys, tts_audit
readers = [tts_audit.create("corpus", path) for path in sorted(pathlib.Path(sys.argv[1]).iterdir())]
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for reader in readers:
    try:
        reader.read()
    except tts_audit.InputError as error:
        print(error.code, error)
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], env=environment)
    expected_errors = [
        (b"file_too_large", b"2,048 MB"),
        (b"list_too_large", b"131,072 characters"),
        (b"file_too_large", b"256 MB"),
        (b"list_too_large", b"5,000,000 rows"),
        (b"list_too_large", b"16 MB"),
    ]
    for (code, limit), line in zip(expected_errors, output.splitlines(), strict=True):
        assert line.startswith(code) and limit in line
