"""No spoken words reach report.html, results.json, scores.csv or an error message."""

import csv
import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock
from urllib.parse import quote

import pytest

import tts_audit
from tts_audit import AuditError, Failure, Record, Unusable
from tts_audit.api.clips import Clip
from tts_audit.results.aliases import assign_aliases
from tts_audit.toolkit.redaction import redact_message

CHINESE = "我的银行密码是八六四二"
ENGLISH = "Please don't tell Zanzibar my diagnosis"
WORDS = (
    "aardvark",
    "bassoon",
    "cinnamon",
    "dulcimer",
    "eggplant",
    "flamingo",
    "gazebo",
    "hyacinth",
)


def read_shared_files(directory):
    results = json.dumps(json.loads((directory / "results.json").read_bytes()), ensure_ascii=False)
    return results + "".join((directory / n).read_text() for n in ("report.html", "scores.csv"))


def make_clips(pairs):
    return [
        Clip(Record(name, Path(name.partition("@")[0]), text), SimpleNamespace(digest=name))
        for name, text in pairs
    ]


@pytest.fixture
def write_manifests(write_clips, tmp_path):
    """Return a function that writes four members and four non-members with given file names."""

    def write(stems, texts):
        write_clips("clip", [0], range(8))
        for index, stem in enumerate(stems):
            (tmp_path / f"clip-0-{index}.wav").rename(tmp_path / f"{stem}.wav")
        rows = [f"{stem}.wav,{text}\n" for stem, text in zip(stems, texts, strict=True)]
        data = {group: tmp_path / f"{group}.csv" for group in ("members", "nonmembers")}
        data["members"].write_text("".join(["audio,text\n", *rows[:4]]))
        data["nonmembers"].write_text("".join(["audio,text\n", *rows[4:]]))
        return data

    return write


@pytest.mark.parametrize(
    ("transcript", "message", "expected"),
    [
        (CHINESE, f"bad input: '{CHINESE}'", "bad input: '*'"),
        (CHINESE, f"unknown:{CHINESE[2:4]}", "unknown:*"),
        (CHINESE, f"bad {json.dumps(CHINESE)} {CHINESE.encode()}", "bad \"*\" b'*'"),
        (CHINESE, "no token in ['wo3', 'de5']", "no token in [*]"),
        (ENGLISH, f"GET /tts?text={quote('tell Zanzibar')}", "GET /tts?text=*"),
        (ENGLISH, "word=ZANZIBAR,prefix=diagn...", "word=*,prefix=*..."),
        (ENGLISH, "no phoneme zænzɪbɑɹ", "no phoneme *"),  # noqa: RUF001
        ("नमस्ते दुनिया", "bad (दुनिया)", "bad (*)"),
        ("They cut off the other speaker", "cut off", "cut off"),
        (ENGLISH, "HTTP 500", "HTTP 500"),
    ],
)
def test_redact_message_masks_transcript(transcript, message, expected):
    assert redact_message(message, [transcript]) == expected


def test_crash_message_has_no_chinese_transcript(run_audit, write_manifests):
    def synthesize(text):
        raise RuntimeError(f"can't say:{text}")

    data = write_manifests(range(8), [f"{CHINESE}{index}" for index in range(8)])
    with pytest.raises(AuditError, match="RuntimeError: can't say") as error:
        run_audit(target=synthesize, data=data)
    assert error.value.code == "backend_always_fails"
    assert "密码" not in str(error.value)


@pytest.mark.parametrize("is_stored_unredacted", [False, True])
def test_failure_reasons_have_no_transcript(
    run_audit, echo_backend, write_manifests, monkeypatch, is_stored_unredacted
):
    def speak(_, prompt, seeds):
        if prompt.text == CHINESE:
            raise Unusable(f"can't say:{prompt.text}")
        generation = (
            Failure(f"rejected {prompt.text}") if prompt.text == ENGLISH else prompt.reference
        )
        return [generation] * len(seeds)

    monkeypatch.setattr(echo_backend, "speak", speak)
    if is_stored_unredacted:  # As in a store of an earlier release.
        unchanged = Mock(side_effect=lambda message, _: message)
        monkeypatch.setattr("tts_audit.pipeline.measure.synthesis.redact_message", unchanged)
    data = write_manifests(range(8), [CHINESE, ENGLISH, *WORDS[:6]])
    results, _ = run_audit(target=echo_backend(), data=data)
    reasons = results["results"][0]["failures"]["members"]["failed_generations"]
    assert sorted(reason.split()[0] for reason in reasons) == ["can't", "rejected"]
    text = read_shared_files(results.directory)
    assert [word for word in ("密码", "Zanzibar", "diagnosis") if word in text] == []


@pytest.mark.parametrize(
    ("clip_id", "transcript"),
    [
        ("wavs/please_dont_tell", ENGLISH),
        ("007-MyDiagnosis", ENGLISH),
        ("spk1_pleasedonttell", ENGLISH),
        ("zanzibar 2", ENGLISH),
        ("no/0a7c2a8d_nohash_0", "No."),
        ("i_am_ok", "I am OK"),
        ("cafe_001", "Un café, merci"),
        ("5551234567", "Call 555 123 4567"),
        (f"001_{CHINESE[2:6]}", CHINESE),
        ("мой_пароль", "Это мой пароль"),
        ("दुनिया", "नमस्ते दुनिया"),
    ],
)
def test_id_with_spoken_words_gets_alias(clip_id, transcript):
    clips = make_clips([(clip_id, transcript), ("wavs/0002", transcript)])
    assert list(assign_aliases(clips)) == [clip_id]


def test_all_segments_of_file_named_by_words_get_aliases():
    texts = ["My diagnosis", "is that", "all is", "well again"]
    clips = make_clips((f"diagnosis@{start}.00", text) for start, text in enumerate(texts))
    assert len(set(assign_aliases(clips).values())) == len(texts)


@pytest.mark.parametrize(
    "pattern",
    ["arctic_a{:04}", "train/chapter_1_{}", "p225_{:03}", "LJ001-{:04}", "录音_{}", "a3be{}", "{}"],
)
def test_ordinary_ids_are_kept(pattern):
    texts = ["Chapter 1: the Arctic train, to be on 0 or 1 录音", "A second", "Third 2", "Fourth"]
    assert not assign_aliases(make_clips((pattern.format(i), t) for i, t in enumerate(texts)))


def test_ids_with_spoken_words_are_private_and_map_back(
    run_audit, echo_backend, write_manifests, run_command, tmp_path
):
    stems = ["take_0", *(f"my {word} story" for word in WORDS[1:])]
    data = write_manifests(stems, [f"My {word} story is long" for word in WORDS])
    (tmp_path / "bassoon again.wav").write_bytes((tmp_path / f"{stems[1]}.wav").read_bytes())
    with data["members"].open("a") as file:
        file.write("bassoon again.wav,Bassoon again\nlost zucchini.wav,Lost zucchini\n")
    results, rows = run_audit(target=echo_backend(), data=data | {"skip_bad": True})

    text = read_shared_files(results.directory)
    assert [word for word in (*WORDS, "zucchini") if word in text] == []
    assert {results.original_ids.get(row["id"], row["id"]) for row in rows} == set(stems)
    assert "take_0" in {row["id"] for row in rows}
    exposed = csv.DictReader(run_command("exposed", "out").stdout.splitlines())
    assert {row["id"] for row in exposed} == set(stems[:4])

    expected = results.original_ids
    assert run_command("clean", "out").exit_code == 0
    assert not tts_audit.load("out").original_ids
    records = json.loads(run_command("corpus", "nonmembers.csv", "--json").stdout)
    assert [expected[record["alias"]] for record in records] == stems[4:]


def test_notes_mask_left_out_files_named_by_words(run_audit, echo_backend, write_manifests):
    data = write_manifests([f"take_{index}" for index in range(8)], WORDS)
    for group, stem in (("members", "lost_zucchini"), ("nonmembers", "take_99")):
        with data[group].open("a") as file:
            file.write(f"{stem}.wav,Lost zucchini\n")
    results, _ = run_audit(target=echo_backend(), data=data | {"skip_bad": True})
    text = read_shared_files(results.directory)
    assert "zucchini" not in text
    assert "take_99.wav" in text


def test_notes_and_config_have_no_file_name_with_spoken_words(
    run_audit, echo_backend, write_manifests
):
    data = write_manifests([f"my {word} story" for word in WORDS], WORDS)
    suspect = data.pop("members").with_name("my aardvark story.wav")
    suspect.with_suffix(".txt").write_text("My aardvark story")
    results, _ = run_audit(
        target=echo_backend(),
        data=data | {"suspects": {"format": "folder", "path": suspect}},
        controls=False,
    )
    assert "aardvark" not in read_shared_files(results.directory)
