"""Runs an installed upstream server's own routes on loopback, with its model replaced.

    python upstream_server.py f5|coqui|xtts-api-server SOURCE_FILE PORT

The mock model returns the reversed reference, and writes its arguments to `received.json`.
"""

import json
import runpy
import sys
from pathlib import Path
from unittest.mock import MagicMock

import soundfile

HOST = "127.0.0.1"


def mock_modules(*modules):
    sys.modules.update({name: MagicMock() for name in modules})
    return sys.modules[modules[0]]


def run_mock_model(clip, **received):
    Path("received.json").write_text(json.dumps(received))
    return soundfile.read(clip, dtype="float32")[0][::-1].copy()


def serve_f5(source, port):
    import gradio  # First, so that it does not see the replaced modules.
    import uvicorn
    from fastapi import FastAPI

    infer = mock_modules("f5_tts.infer.utils_infer", "f5_tts.model", "cached_path", "transformers")
    torch = mock_modules("torch", "torchaudio")
    sys.modules["spaces"] = None
    Path("f5_tts").mkdir()  # The app keeps settings inside its package.
    Path("f5_tts/__init__.py").touch()
    sys.path.insert(0, str(Path.cwd()))

    def infer_process(clip, reference_text, text, *_, show_info, progress, **sliders):
        [seed] = torch.manual_seed.call_args.args
        if text == "Fail.":
            raise RuntimeError(text)
        received = {"text": text, "reference_text": reference_text, "seed": seed}
        return run_mock_model(clip, **received, **sliders), 24_000, None

    infer.infer_process = infer_process
    infer.preprocess_ref_audio_text = lambda clip, text, show_info: (clip, text)
    infer.tempfile_kwargs = {"delete": False}
    app = runpy.run_path(source)["app"].queue(api_open=True)
    # Not `launch`, whose check of its own port times out on a busy machine.
    uvicorn.run(gradio.mount_gradio_app(FastAPI(), app, "/f5"), host=HOST, port=port)


def serve_coqui(source, port):
    modules = ["TTS.api", "TTS.utils.generic_utils", "TTS.utils.manage", "torch", "torchaudio"]
    api = mock_modules(*modules).TTS().to()
    api.tts = lambda text, language, speaker_wav, **_: run_mock_model(
        speaker_wav, text=text, language=language
    )
    api.synthesizer.save_wav = lambda samples, file: (
        soundfile.write(file, samples, 24_000, format="WAV"),
        file.seek(0),
    )
    sys.argv[1:] = []
    runpy.run_path(source)["app"].run(host=HOST, port=port)


def serve_xtts_api_server(source, port):
    import uvicorn

    xtts = mock_modules("TTS.tts.models.xtts", "TTS.api", "TTS.tts.configs.xtts_config", "loguru")
    mock_modules("xtts_api_server.RealtimeTTS", "xtts_api_server.modeldownloader")
    mock_modules("torch").tensor = lambda samples: MagicMock(unsqueeze=lambda _: samples)
    mock_modules("torchaudio").save = soundfile.write
    network = xtts.Xtts.init_from_config()
    network.get_conditioning_latents = lambda clip: (clip, None)
    network.inference = lambda text, language, gpt_cond_latent, **_: {
        "wav": run_mock_model(gpt_cond_latent, text=text, language=language)
    }
    uvicorn.run(runpy.run_path(source)["app"], host=HOST, port=port)


if __name__ == "__main__":
    name, source, port = sys.argv[1:]
    {"f5": serve_f5, "coqui": serve_coqui, "xtts-api-server": serve_xtts_api_server}[name](
        source, int(port)
    )
