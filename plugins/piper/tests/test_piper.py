import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tts_audit
from tts_audit import Audio, InputError, Prompt, compute_digest, content_hash, create
from tts_audit.testing import check_contract
from tts_audit_piper.files import CONFIG_SUFFIX, ONNX_SUFFIX, resolve_voice_file
from tts_audit_piper.upstream import import_upstream

SynthesisConfig = import_upstream("config").SynthesisConfig

TEXT = "The garden behind the old house was full of yellow flowers. Nobody came to see them."
WORDS_PER_CLIP = 3


@pytest.fixture(scope="module")
def upstream_voice(released_voice):
    return import_upstream("voice").PiperVoice.load(
        resolve_voice_file(released_voice, ONNX_SUFFIX),
        resolve_voice_file(released_voice, CONFIG_SUFFIX),
    )


def synthesize(text, **options):
    prompt = Prompt(text, Audio(np.zeros(0, np.float32), 16_000), "")
    return create("backend", {"name": "piper", **options}).load().speak(prompt, [0])[0]


@pytest.mark.slow
def test_backend_satisfies_contract(released_voice):
    check_contract(create("backend", {"name": "piper", "model": released_voice}))


@pytest.mark.slow
def test_released_voice_has_low_wer(released_voice):
    import jiwer

    transcribe = create("transcriber", {"name": "whisper", "model": "openai/whisper-tiny"}).load()
    [transcript] = transcribe([synthesize(TEXT, model=released_voice)], "en")
    normalize = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()])
    assert jiwer.wer(normalize(TEXT), normalize(transcript)) <= 0.125


@pytest.mark.slow
def test_audio_matches_piper_loader(released_voice, upstream_voice):
    sentences = upstream_voice.synthesize(TEXT, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    expected = np.concatenate([sentence.audio_float_array for sentence in sentences])
    np.testing.assert_allclose(synthesize(TEXT, model=released_voice).samples, expected, atol=2e-3)


@pytest.mark.slow
def test_fingerprint_depends_on_file_content(released_voice, tmp_path):
    for suffix in (ONNX_SUFFIX, CONFIG_SUFFIX):
        shutil.copy(resolve_voice_file(released_voice, suffix), tmp_path / f"mine{suffix}")
    by_name, by_path = (
        create("backend", {"name": "piper", "model": model})
        for model in (released_voice, tmp_path / "mine.onnx")
    )
    assert by_path.fingerprint() == by_name.fingerprint()
    with (tmp_path / "mine.onnx").open("ab") as file:
        file.write(b"\0")
    assert by_path.fingerprint() != by_name.fingerprint()


def test_onnx_fingerprint_omits_checkpoint_options(multi_speaker_voice):
    """Stores of earlier releases have their entries under this digest."""
    backend = create("backend", {"name": "piper", "model": multi_speaker_voice, "speaker": "bob"})
    paths = (Path(f"{multi_speaker_voice}.json"), multi_speaker_voice)
    options = {"speaker": "bob", "noise_scale": 0, "noise_w_scale": 0}
    assert backend.fingerprint() == compute_digest("piper", 1, [*map(content_hash, paths)], options)
    assert not backend.can_compute_losses


@pytest.mark.parametrize(("speaker", "harmonic"), [("ann", 1), ("cy", 3), (1, 2)])
def test_speaker_option_selects_speaker(multi_speaker_voice, speaker, harmonic):
    audio = synthesize("Hello.", model=multi_speaker_voice, speaker=speaker)
    pitch = np.abs(np.fft.rfft(audio.samples)).argmax() / audio.seconds
    assert pitch == pytest.approx(harmonic * 140.4, abs=2)


@pytest.mark.parametrize("speaker", ["Ann", "dee", 3, None])
def test_unknown_speaker_is_rejected(multi_speaker_voice, speaker):
    with pytest.raises(InputError, match="ann, bob, cy") as error:
        create("backend", {"name": "piper", "model": multi_speaker_voice, "speaker": speaker})
    assert error.value.code == "unknown_speaker"


@pytest.mark.parametrize(("clip_count", "expected_count"), [(99, 14), (1000, 105)])
def test_backend_and_http_protocol_withhold_same_count(released_voice, clip_count, expected_count):
    """Each plugin has its own copy of the rule, because no plugin imports another."""
    local_spec = {"name": "piper", "model": released_voice}
    http_spec = {"name": "http", "protocol": "piper", "url": "http://127.0.0.1:8091"}
    for spec in (local_spec, http_spec):
        assert create("backend", spec).count_withheld(clip_count) == expected_count


def test_invalid_voice_files_raise_input_error(multi_speaker_voice):
    config = Path(f"{multi_speaker_voice}.json")
    with pytest.raises(InputError, match="use `checkpoint`") as error:
        synthesize("Hello.", model="last.ckpt")
    assert error.value.code == "invalid_config"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_speakers": 1}))
    with pytest.raises(InputError) as error:
        synthesize("Hello.", model=multi_speaker_voice, speaker="dee")
    assert error.value.code == "unknown_speaker"
    with pytest.raises(InputError) as error:
        synthesize("Hello.", model=multi_speaker_voice)
    assert error.value.code == "checkpoint_mismatch"
    multi_speaker_voice.write_bytes(b"version https://git-lfs")
    with pytest.raises(InputError) as error:
        synthesize("Hello.", model=multi_speaker_voice)
    assert error.value.code == "invalid_onnx_model"
    config.unlink()
    with pytest.raises(InputError, match=r"multi_speaker\.onnx\.json") as error:
        synthesize("Hello.", model=multi_speaker_voice)
    assert error.value.code == "invalid_config"


@pytest.mark.slow
def test_audit_detects_members_with_matching_timing(released_voice, upstream_voice, tmp_path):
    """Members have the timing of the voice's noise-free generations, as memorized clips do."""
    records = create("corpus", {"format": "generated", "speakers": 1, "sentences": 40}).read()
    csv_lines = {"members": ["audio,text"], "nonmembers": ["audio,text"]}
    for index, record in enumerate(records.records):
        text = " ".join(record.text.split()[:WORDS_PER_CLIP])
        group = list(csv_lines)[index % 2]
        noise = SynthesisConfig(noise_scale=0.3, noise_w_scale=0.8 * (index % 2))
        [sentence] = upstream_voice.synthesize(text, noise)
        (tmp_path / f"{index}.wav").write_bytes(Audio(sentence.audio_float_array, 22_050).wav())
        csv_lines[group].append(f'{index}.wav,"{text}"')
    for group, lines in csv_lines.items():
        (tmp_path / f"{group}.csv").write_text("\n".join(lines))
    results = tts_audit.run(
        {
            "output": tmp_path / "out",
            "target": {"name": "piper", "model": released_voice},
            "data": {group: tmp_path / f"{group}.csv" for group in csv_lines},
            "attacks": [{"extractor": "mel"}],
        }
    )
    [result] = results["results"]
    assert result["auc"] > 0.9
    assert result["failures"]["members"]["generations"] == 20
