import json

import pytest

from tts_audit_piper.upstream import import_upstream

SINE_MODEL = """
<ir_version: 9, opset_import: ["": 17]>
sine(int64[1, T] input, int64[1] input_lengths, float[3] scales, int64[1] sid) => (float[1, 1, N] y)
{
    zero = Constant<value_float = 0.0>()
    one = Constant<value_float = 1.0>()
    each = Constant<value_float = 1000.0>()
    step = Constant<value_float = 0.04>()
    shape = Constant<value_ints = [1, 1, -1]>()
    phonemes = ReduceSum<keepdims = 0>(input_lengths)
    count = Cast<to = 1>(phonemes)
    size = Mul(count, each)
    time = Range(zero, size, one)
    speaker = Cast<to = 1>(sid)
    harmonic = Add(speaker, one)
    pitch = Mul(harmonic, step)
    phase = Mul(time, pitch)
    wave = Sin(phase)
    y = Reshape(wave, shape)
}
"""


@pytest.fixture(scope="session")
def released_voice():
    return "en_US-ljspeech-medium"


@pytest.fixture
def multi_speaker_voice(tmp_path):
    """Return the path of a voice whose three speakers output sines at 1, 2 and 3 times 140 Hz."""
    import onnx

    voice_config = {
        "audio": {"sample_rate": 22_050},
        "espeak": {"voice": "en-us"},
        "num_symbols": 256,
        "num_speakers": 3,
        "speaker_id_map": {"ann": 0, "bob": 1, "cy": 2},
        "phoneme_id_map": import_upstream("phoneme_ids").DEFAULT_PHONEME_ID_MAP,
    }
    path = tmp_path / "multi_speaker.onnx"
    onnx.save(onnx.parser.parse_model(SINE_MODEL), path)
    (tmp_path / "multi_speaker.onnx.json").write_text(json.dumps(voice_config))
    return path
