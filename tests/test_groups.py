"""Speaker ids, overlapping segments and duplicates in the clip groups."""

import json

import numpy as np
import pytest

from tts_audit import Audio, InputError, create
from tts_audit.audit import check


@pytest.fixture
def plan_audit(echo_backend, tmp_path):
    attack = {"level": ["record", "speaker"], "extractor": "mel", "scorer": "mean"}
    common = {"output": tmp_path / "out", "attacks": [attack]}
    return lambda **data: check(
        common
        | {"data": data}
        | ({"base": "mini"} if "corpus" in data else {"target": echo_backend()})
    )


@pytest.fixture
def write_list(tmp_path):
    def write(name, waveforms, speaker=""):
        for index, waveform in enumerate(waveforms):
            (tmp_path / f"{name}{index}.wav").write_bytes(Audio(np.float32(waveform), 16_000).wav())
        rows = [f"{name}{index}.wav,Good morning,{speaker}" for index in range(len(waveforms))]
        (tmp_path / f"{name}.csv").write_text("\n".join(["audio,text,speaker", *rows]))
        return tmp_path / f"{name}.csv"

    return write


@pytest.fixture(scope="module")
def speech():
    records = (
        create("corpus", {"format": "generated", "speakers": 2, "sentences": 4}).read().records
    )
    return [record.audio().at(16_000).samples for record in records]


@pytest.mark.parametrize("names", [("0024", "24"), ("Ann", "ann"), ("24", "24.0"), ("Jo.", "JO")])
def test_speaker_id_variants_are_rejected(plan_audit, write_list, speech, names):
    lists = write_list("m", speech[:3], names[0]), write_list("n", speech[3:6], names[1])
    with pytest.raises(InputError, match="spell them alike") as error:
        plan_audit(members=lists[0], nonmembers=lists[1])
    assert error.value.code == "invalid_data"


@pytest.mark.parametrize(
    ("speaker", "expected"),
    [
        ("1272-135031", "1272"),
        ("lbi-1272-135031", "1272"),
        ("sp0.9-1272-135031", "1272"),
        ("84_121123", "84"),
        ("ann_chapter2", "ann"),
        ("p225", "p225"),
        ("sof_06136", "sof_06136"),
    ],
)
def test_kaldi_chapter_id_maps_to_speaker(write_list, speech, tmp_path, speaker, expected):
    write_list("c", speech[:2])
    (directory := tmp_path / "kaldi").mkdir()
    for name, value in [("wav.scp", "c{}.wav"), ("text", "Hello"), ("utt2spk", speaker)]:
        (directory / name).write_text(
            "".join(f"{speaker}-000{n} {value.format(n)}\n" for n in (0, 1))
        )
    assert {record.speaker for record in create("corpus", directory).read().records} == {expected}


@pytest.fixture
def write_segments(speech, tmp_path):
    for name in ("talk.wav", "copy.wav"):
        (tmp_path / name).write_bytes(Audio(np.concatenate(speech), 16_000).wav())

    def write(name, segments, file="talk.wav"):
        rows = [
            {"audio_filepath": file, "offset": start, "duration": end - start, "text": "Some words"}
            for start, end in segments
        ]
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / name

    return write


@pytest.mark.parametrize("file", ["talk.wav", "copy.wav"])
def test_segments_may_touch_but_not_overlap(plan_audit, write_segments, file):
    members = write_segments("m.json", [(0, 3), (2, 4)])
    assert plan_audit(members=members, nonmembers=write_segments("n.json", [(3.9, 6)], file)).trials
    with pytest.raises(InputError, match="share a stretch") as error:
        plan_audit(members=members, nonmembers=write_segments("n.json", [(0.5, 1.5)], file))
    assert error.value.code == "invalid_data"


def test_corpus_drops_overlapping_segments(plan_audit, write_segments):
    corpus = write_segments("all.json", [(start, start + 2) for start in range(10)])
    starts = [clip.record.start for clip in plan_audit(corpus=corpus).groups.clips["corpus"]]
    assert starts == [0, 2, 4, 6, 8]


@pytest.mark.slow
def test_many_copies_are_one_recording(plan_audit, write_list, speech):
    rng = np.random.default_rng(0)
    copies = [np.pad(speech[0] * rng.uniform(0.2, 1), rng.integers(0, 4000, 2)) for _ in range(300)]
    groups = plan_audit(
        members=write_list("m", copies), nonmembers=write_list("n", speech[1:3])
    ).groups
    assert len(groups.clips["members"]) == 1


@pytest.mark.parametrize("noise_std", [0, 3e-5, 1e-3])
def test_near_silent_clicks_are_not_duplicates(plan_audit, write_list, noise_std):
    rng = np.random.default_rng(0)
    waveforms = rng.normal(0, noise_std, (6, 16_000))
    for index, waveform in enumerate(waveforms):
        waveform[7000 + 50 * index :][:40] += 0.3 * np.hanning(40) * np.cos(np.arange(40) / 3)
    lists = write_list("m", waveforms[:3], "ann"), write_list("n", waveforms[3:], "bob")
    assert len(plan_audit(members=lists[0], nonmembers=lists[1]).groups.all_clips) == 6
