"""Each layout in its official format. Readers decode no audio, so the clips are empty files."""

import gzip
import json

import pytest

from tts_audit import InputError, create


@pytest.fixture
def read_layout(tmp_path):
    """Return a function that writes `files`, checks that `layout` is detected, and reads it."""

    def read_layout(layout, files, path="", **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            data = content if isinstance(content, bytes) else content.encode()
            (tmp_path / name).write_bytes(data)
        corpus = create("corpus", {"path": tmp_path / path, **options})
        assert corpus.name == layout
        listing = corpus.read()
        assert all(record.origin for record in listing.records)
        listing.rows = [
            (r.id, r.source.resolve().relative_to(tmp_path).as_posix(), r.text, r.speaker)
            for r in listing.records
        ]
        listing.note_text = "\n".join(listing.notes)
        return listing

    return read_layout


def make_empty_clips(*names):
    return dict.fromkeys(names, b"")


def format_json_lines(*objects):
    return "".join(json.dumps(item) + "\n" for item in objects)


@pytest.mark.parametrize("microphone", ["mic1", "mic2"])
def test_vctk_092_selects_microphone(read_layout, microphone):
    wav = "wav48_silence_trimmed"
    utterances = [
        "p225/p225_001_mic1",
        "p225/p225_001_mic2",
        "p315/p315_001_mic1",
        "s5/s5_001_mic1",
    ]
    files = make_empty_clips(
        *(f"{wav}/{utterance}.flac" for utterance in utterances), f"{wav}/log.txt"
    ) | {
        "txt/p225/p225_001.txt": "Open the gate.\n",
        "txt/p362/p362_009.txt": "No audio.\n",
        "txt/s5/s5_001.txt": "Open the gate.",
        "speaker-info.txt": "ID  AGE  GENDER  ACCENTS  REGION COMMENTS\n"
        "p225  23  F    English    Far  North (a remark)\ns5  22  M  British\n",
    }
    listing = read_layout("vctk", files, microphone=microphone)
    assert listing.rows == [
        ("p225_001", f"{wav}/p225/p225_001_{microphone}.flac", "Open the gate.", "p225"),
        ("s5_001", f"{wav}/s5/s5_001_mic1.flac", "Open the gate.", "s5"),
    ]
    assert listing.records[0].columns == {"age": "23", "gender": "f", "accent": "English"}
    assert all(utterance in listing.note_text for utterance in ("p225_001", "p315_001", "p362_009"))
    assert ("s5_001" in listing.note_text) == (microphone == "mic2")
    assert not listing.problems


def test_vctk_080_is_detected_in_parent_directory(read_layout):
    files = make_empty_clips("VCTK-Corpus/wav48/p225/p225_001.wav") | {
        "VCTK-Corpus/txt/p225/p225_001.txt": "Open the gate.",
        "VCTK-Corpus/speaker-info.txt": "ID AGE GENDER ACCENTS REGION\n225 23 F English North\n",
    }
    (record,) = read_layout("vctk", files).records
    assert (record.id, record.speaker, record.columns["gender"]) == ("p225_001", "p225", "f")


def test_openslr83_separates_dialects_and_merges_indexes(read_layout):
    south = "EN1, sof_06136_01, Well, “yes”, he said\n"
    north = "EN1, nom_06136_02, Fine\n"
    files = make_empty_clips("s/sof_06136_01.wav", "n/nom_06136_02.wav", "n/nom_00001_09.wav") | {
        "s/line_index.csv": south,
        "n/line_index.csv": north,
        "line_index_all.csv": south + north + "EN2, wef_00002_03, Not downloaded\n",
    }
    listing = read_layout("openslr83", files)
    assert listing.rows == [
        ("sof_06136_01", "s/sof_06136_01.wav", "Well, “yes”, he said", "sof_06136"),
        ("nom_06136_02", "n/nom_06136_02.wav", "Fine", "nom_06136"),
    ]
    assert listing.records[1].columns == {"dialect": "northern", "gender": "m"}
    assert all(word in listing.note_text for word in ("Merged", "all.csv, row 3", "nom_00001_09"))
    assert not listing.problems


@pytest.mark.parametrize("path", ["", "LibriSpeech", "LibriSpeech/dev/60/7"])
def test_librispeech_is_read_from_any_level(read_layout, path):
    chapter = "LibriSpeech/dev/60/7"
    files = make_empty_clips(f"{chapter}/60-7-0000.flac") | {
        f"{chapter}/60-7.trans.txt": "60-7-0000 IT'S A DOOR\n",
        "LibriSpeech/SPEAKERS.TXT": ";ID |SEX| SUBSET\n60   | M | dev | 20.1 | |A|B\n",
    }
    listing = read_layout("librispeech", files, path)
    assert listing.rows == [("60-7-0000", f"{chapter}/60-7-0000.flac", "IT'S A DOOR", "60")]
    assert listing.records[0].columns == {"gender": "m"}


def test_libritts_reads_normalized_transcripts(read_layout):
    files = make_empty_clips("84/1/84_1_0_1.wav", "84/1/._84_1_0_1.wav", "85/2/85_2_0_1.wav") | {
        "84/1/84_1.trans.tsv": '84_1_0_1\t"No. 2\t"Number two\n84_1_0_2\tGone\tGone\n',
        "84/1/84_1_0_1.normalized.txt": '"Number two',
        "85/2/85_2_0_1.normalized.txt": "Alone.",
    }
    listing = read_layout("libritts", files)
    assert listing.rows == [
        ("84_1_0_1", "84/1/84_1_0_1.wav", '"Number two', "84"),
        ("85_2_0_1", "85/2/85_2_0_1.wav", "Alone.", "85"),
    ]
    assert listing.notes == ["Left out, as transcripts with no recording: 84_1.trans.tsv, row 2"]


def test_ljspeech_keeps_literal_quotes(read_layout):
    rows = ['"Room 4,|"Room four,', '"All of it."|"All of it."', "This | that|This | that"]
    text = "".join(f"LJ001-000{n}|{row}\n" for n, row in enumerate(rows))
    files = make_empty_clips(*(f"wavs/LJ001-000{n}.wav" for n in range(3))) | {"metadata.csv": text}
    listing = read_layout("ljspeech", files)
    assert listing.rows[0] == ("LJ001-0000", "wavs/LJ001-0000.wav", '"Room four,', "LJ")
    assert [row[2] for row in listing.rows[1:]] == ['"All of it."', "This | that"]


@pytest.mark.parametrize(
    ("text", "speakers"),
    [
        ("\ufeff01|Good day\n02.WAV|Good night\n", [None, None]),
        ("01|ann|Good day\n02|bob|Good night\n", ["ann", "bob"]),
        ("wavs/01.wav|Good day|0\nwavs/02.WAV|Good night|1\n", ["0", "1"]),
    ],
)
def test_headerless_list_columns_are_inferred(read_layout, text, speakers):
    listing = read_layout(
        "ljspeech", make_empty_clips("wavs/01.wav", "wavs/02.WAV") | {"metadata.csv": text}
    )
    assert [row[1:] for row in listing.rows] == [
        ("wavs/01.wav", "Good day", speakers[0]),
        ("wavs/02.WAV", "Good night", speakers[1]),
    ]


def test_three_ambiguous_columns_require_names(read_layout):
    files = make_empty_clips("1.wav") | {"metadata.csv": "1|Ann Lee|Good day\n"}
    with pytest.raises(InputError) as caught:
        read_layout("ljspeech", files)
    assert caught.value.code == "ambiguous_columns"
    listing = read_layout("ljspeech", files, columns=["audio", "speaker", "text"])
    assert listing.rows == [("1", "1.wav", "Good day", "Ann Lee")]


@pytest.mark.parametrize("row", ["{0}|Good day {0}|{1}\n", "{0}|{1}|Good day {0}\n"])
@pytest.mark.parametrize(
    "extra_values", ["2.0 3.52", "4,5 4,5", "2026-01-31 2026-02-01", "1.2.2026 1.2.2026"]
)
def test_duration_or_date_column_is_not_inferred_as_speaker(read_layout, row, extra_values):
    text = "".join(row.format(*cells) for cells in enumerate(extra_values.split()))
    files = make_empty_clips("0.wav", "1.wav") | {"metadata.csv": text}
    with pytest.raises(InputError) as caught:
        read_layout("ljspeech", files)
    assert caught.value.code == "ambiguous_columns"


def test_f5_reads_absolute_paths_and_quoted_text(read_layout, tmp_path):
    text = f'audio_file|text\n{tmp_path}/wavs/a.wav|This | that\nwavs/b.wav|"Say ""hi"""\n'
    listing = read_layout(
        "f5", make_empty_clips("wavs/a.wav", "wavs/b.wav") | {"metadata.csv": text}, speaker="me"
    )
    assert listing.rows == [
        ("wavs/a", "wavs/a.wav", "This | that", "me"),
        ("wavs/b", "wavs/b.wav", 'Say "hi"', "me"),
    ]


@pytest.mark.parametrize(("name", "speaker"), [("coqui", None), ("007", "007")])
def test_xtts_reads_training_list(read_layout, name, speaker):
    header = "audio_file|text|speaker_name\n"
    files = make_empty_clips("wavs/a.wav", "wavs/b.wav") | {
        "metadata_train.csv": f"{header}wavs/a.wav|This | that|{name}\n",
        "metadata_eval.csv": f"{header}wavs/b.wav|Held out|{name}\n",
    }
    listing = read_layout("xtts", files)
    assert listing.rows == [("wavs/a", "wavs/a.wav", "This | that", speaker)]
    assert "metadata_eval.csv" in listing.note_text
    assert read_layout("xtts", files, "metadata_eval.csv").rows[0][0] == "wavs/b"


def test_common_voice_prefers_validated_list_to_splits(read_layout):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tgender\n"
    rows = ['c1\ta.mp3\t9\t"Open\t2\tmale_masculine\n', 'c2\tb.mp3\t8\t"A ""b"" c"\t2\t\n']
    files = make_empty_clips("en/clips/a.mp3", "en/clips/b.wav")
    files |= {"en/train.tsv": header + rows[0], "en/test.tsv": header + rows[1]}
    expected = [("a", "en/clips/a.mp3", '"Open', "c1"), ("b", "en/clips/b.wav", 'A "b" c', "c2")]
    assert read_layout("commonvoice", files, "en").rows == expected
    listing = read_layout("commonvoice", {"en/validated.tsv": header + "".join(rows)})
    assert listing.rows == expected
    assert [record.columns for record in listing.records] == [{"gender": "male"}, {}]
    assert "train.tsv" in listing.note_text and "another extension" in listing.note_text


def test_audiofolder_merges_splits(read_layout):
    files = make_empty_clips("data/train/1.wav", "data/test/1.wav") | {
        "data/train/metadata.csv": "file_name,transcription,speaker_id\n1.wav,One,0024\n",
        "data/test/metadata.jsonl": format_json_lines(
            {"a_file_name": "1.wav", "text": "Two", "speaker": 7}
        ),
    }
    assert read_layout("audiofolder", files).rows == [
        ("data/test/1", "data/test/1.wav", "Two", "7"),
        ("data/train/1", "data/train/1.wav", "One", "0024"),
    ]


def test_audiofolder_reads_parquet_metadata(read_layout, tmp_path):
    import pyarrow.parquet

    table = pyarrow.table({"file_name": ["1.wav"], "said": ["One"], "speaker": [3]})
    pyarrow.parquet.write_table(table, tmp_path / "metadata.parquet")
    assert read_layout("audiofolder", make_empty_clips("1.wav"), text_column="said").rows == [
        ("1", "1.wav", "One", "3")
    ]
    with pytest.raises(InputError, match=r"metadata\.parquet") as caught:
        read_layout("audiofolder", {"metadata.parquet": "PAR1"})
    assert caught.value.code == "corrupt_list"


def test_nemo_reads_segments_and_reports_invalid_rows(read_layout):
    row = {"audio_filepath": "w/a.wav", "duration": 2.5, "speaker": 19}
    text = format_json_lines(
        row | {"text": "One", "offset": 0, "normalized_text": "one"},
        row | {"text_filepath": "two.txt", "offset": 4},
        row | {"text": "Private", "offset": -1},
    )
    files = make_empty_clips("w/a.wav") | {
        "train.json": text + '{"text": "Private\n',
        "two.txt": "Two\n",
    }
    listing = read_layout("nemo", files, "train.json")
    assert listing.rows == [("w/a", "w/a.wav", "One", "19"), ("w/a@4.000", "w/a.wav", "Two", "19")]
    assert [(r.start, r.end, r.columns) for r in listing.records] == [(0, 2.5, {}), (4, 6.5, {})]
    assert [problem[:17] for problem in listing.problems] == [f"train.json, row {n}" for n in "34"]
    assert "Private" not in str(listing.problems)


def test_kaldi_never_runs_command(read_layout, tmp_path):
    files = make_empty_clips("my wav/a.wav") | {
        "data/train/wav.scp": f"a\tmy wav/a.wav\nb touch {tmp_path}/ran |\nc x.ark:12\nd d.wav\n",
        "data/train/text": "a GOOD  DAY\nb NO\nc NO\ne NO\n",
        "data/train/utt2spk": "a 0024\nb 0024\n",
        "data/train/spk2gender": "0024 f\n",
    }
    listing = read_layout("kaldi", files, "data/train")
    assert listing.rows == [("a", "my wav/a.wav", "GOOD DAY", "0024")]
    assert listing.records[0].columns == {"gender": "f"}
    causes = ["row 2: its audio is a command", "archive", "no line in the file", "text, row 4"]
    assert all(cause in problem for cause, problem in zip(causes, listing.problems, strict=True))
    assert not (tmp_path / "ran").exists()


def test_kaldi_reads_segments(read_layout):
    files = make_empty_clips("r.wav") | {
        "wav.scp": "r r.wav\nunused u.wav\n",
        "segments": "a r 0 1.5\nb r 1.5 -1\nc r 3 2\n",
        "text": "a ONE\nb\nc THREE\n",
        "utt2spk": "a a\nb b\nc c\n",
    }
    listing = read_layout("kaldi", files, "wav.scp")
    assert [(r.id, r.text, r.speaker, r.start, r.end) for r in listing.records] == [
        ("a", "ONE", None, 0, 1.5),
        ("b", "", None, 1.5, None),
    ]
    assert listing.problems == ["segments, row 3: its end must come after its start"]
    assert "wav.scp, row 2" in listing.note_text


def make_recording(kind="file", channels=(0,)):
    source = {"type": kind, "channels": channels, "source": "r.wav"}
    return {"id": "r", "sources": [source], "sampling_rate": 16000, "duration": 9}


SUPERVISION = {"id": "s", "recording_id": "r", "start": 1, "duration": 2, "channel": 0}
SUPERVISION |= {"text": "One", "speaker": "ann"}


def test_lhotse_reads_cuts(read_layout):
    cut = {"id": "c", "start": 3, "supervisions": [SUPERVISION], "recording": make_recording()}
    text = format_json_lines(
        cut,
        cut | {"recording": make_recording("command")},
        cut | {"recording": make_recording(channels=(0, 1))},
        {"id": "m", "tracks": []},
        cut | {"supervisions": []},
    )
    listing = read_layout(
        "lhotse", make_empty_clips("r.wav") | {"cuts.jsonl.gz": gzip.compress(text.encode())}
    )
    assert listing.rows == [("s", "r.wav", "One", "ann")]
    assert (listing.records[0].start, listing.records[0].end) == (4, 6)
    causes = ["never followed", "channels", "mixes"]
    assert all(cause in problem for cause, problem in zip(causes, listing.problems, strict=True))
    assert "row 5" in listing.note_text


@pytest.mark.parametrize("path", ["", "x_supervisions_dev.jsonl", "x_recordings_dev.jsonl"])
def test_lhotse_reads_supervisions(read_layout, path):
    files = make_empty_clips("r.wav") | {
        "x_recordings_dev.jsonl": format_json_lines(make_recording()),
        "x_supervisions_dev.jsonl": format_json_lines(SUPERVISION),
    }
    (record,) = read_layout("lhotse", files, path).records
    assert (record.id, record.start, record.end, record.source.exists()) == ("s", 1, 3, True)


def test_directory_with_several_lists_requires_selection(read_layout):
    files = dict.fromkeys(("members.csv", "others.csv"), "audio,text\na.wav,One\n")
    with pytest.raises(InputError, match=r"members\.csv or others\.csv") as caught:
        read_layout("manifest", files)
    assert caught.value.code == "ambiguous_list"
    listing = read_layout("manifest", {"Manifest.csv": "audio,text\nb.wav,Two\n"})
    assert listing.rows == [("b", "b.wav", "Two", None)]
    assert "members.csv; others.csv" in listing.note_text


def test_format_option_overrides_detection(read_layout):
    files = {"manifest.csv": "audio,text\na.wav,One\n", "a.wav": ""}
    assert read_layout("folder", files, format="folder").rows == [("a", "a.wav", None, None)]
    [problem] = read_layout("vctk", {}, format="vctk").problems
    assert "no recordings found in the vctk layout" in problem
