"""A mock TTS server on loopback that implements each protocol and supports error injection."""

import base64
import itertools
import json
import threading
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pytest

from tts_audit import Audio, Prompt, create

RATE = 24_000
TEXTS = ["Private words come first.", "And then a few more.", "A third one, said aloud.", "Last."]


def make_tone(pitch, seconds, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    wave = sum(np.sin(2 * np.pi * pitch * k * time) / k for k in range(1, 6))
    return Audio((0.2 * wave * np.sin(np.pi * time / seconds) ** 0.5).astype("float32"), rate)


def estimate_pitch(audio):
    return np.abs(np.fft.rfft(audio.samples)).argmax() / audio.seconds


def clone_voice(text, reference, seed):
    """Return a tone at the pitch of `reference`, with a duration proportional to `text`."""
    rng = np.random.default_rng(seed)
    return make_tone(
        estimate_pitch(reference) * rng.uniform(0.99, 1.01), len(text) / rng.uniform(13, 15)
    )


@dataclass
class RecordedRequest:
    method: str
    path: str
    query: dict
    headers: dict
    fields: dict
    arrival_time: float


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def send_body(self, body=b"", status=200, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def read_fields(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        content_type = self.headers.get("Content-Type", "")
        if "multipart" not in content_type:
            return json.loads(body or "{}")
        form = message_from_bytes(
            f"Content-Type: {content_type}\r\n\r\n".encode() + body, policy=policy.HTTP
        )
        fields = {}
        for part in form.iter_parts():
            name = part.get_param("name", header="content-disposition")
            payload = part.get_payload(decode=True)
            fields[name] = payload if part.get_filename() else payload.decode()
        return fields

    def do_POST(self):
        url = urlsplit(self.path)
        query, now = dict(parse_qsl(url.query)), time.monotonic()
        request = RecordedRequest(
            self.command, unquote(url.path), query, self.headers, self.read_fields(), now
        )
        self.server.requests.append(request)
        if not self.server.intercept(self, request):
            self.server.route_request(self, request)

    do_GET = do_DELETE = do_POST


class MockServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.model = clone_voice
        self.intercept = lambda handler, request: False
        self.requests, self.synthesized = [], []
        self.voices, self.files = {}, {}
        self.named_voices, self.default_pitch = {"anna": 210, "tara": 120}, None
        self.ids = itertools.count()
        self.finished = threading.Event()

    def synthesize(self, text, clip, seed=None):
        reference = Audio.read(clip)
        audio = self.model(text, reference, 1000 + next(self.ids) if seed is None else seed)
        self.synthesized.append((text, reference, audio))
        return audio.wav()

    def route_request(self, handler, request):
        fields, last_segment = request.fields, request.path.rpartition("/")[2]
        match request.method, request.path.removesuffix(last_segment), last_segment:
            case "POST", "/v1/audio/", "speech" if "voice" in fields:
                if pitch := self.named_voices.get(fields["voice"], self.default_pitch):
                    handler.send_body(
                        self.synthesize(fields["input"], make_tone(pitch, 1).wav(), fields["seed"])
                    )
                else:
                    handler.send_body(status=400)
            case "POST", "/", "tts":
                handler.send_body(
                    self.synthesize(fields["text"], Path(fields["ref_audio_path"]), fields["seed"])
                )
            case "POST", directory, "speech" if directory.endswith("/v1/audio/"):
                clip = base64.b64decode(fields["ref_audio"].removeprefix("data:audio/wav;base64,"))
                handler.send_body(self.synthesize(fields["input"], clip, fields["seed"]))
            case "POST", "/v1/", "tts":
                clip = base64.b64decode(fields["references"][0]["audio"])
                handler.send_body(self.synthesize(fields["text"], clip, fields["seed"]))
            case "POST", "/", "inference_zero_shot" | "inference_cross_lingual":
                handler.send_body(self.synthesize(fields["tts_text"], fields["prompt_wav"])[44:])
            case "POST", "/tts_to_audio/", "":
                handler.send_body(self.synthesize(fields["text"], Path(fields["speaker_wav"])))
            case "POST", "/gradio_api/", "upload":
                handler.send_body([self.store_file(fields["files"])])
            case "POST", "/gradio_api/call/", "basic_tts":
                clip, _, text, _, _, seed, *_ = fields["data"]
                name = self.store_file(self.synthesize(text, self.files[clip["path"]], seed))
                handler.send_body({"event_id": name})
            case "GET", "/gradio_api/call/basic_tts/", name:
                file = {"path": name, "url": f"{self.url}/gradio_api/file={name}"}
                handler.send_body(f"event: complete\ndata: {json.dumps([file])}\n\n".encode())
            case "GET", "/gradio_api/", file:
                handler.send_body(self.files[file.removeprefix("file=")])
            case "POST", "/v1/voices/", "add":
                handler.send_body(
                    {"voice_id": self.enroll_voice(fields), "requires_verification": False}
                )
            case "POST", "/v1/text-to-speech/", voice if voice in self.voices:
                handler.send_body(
                    self.synthesize(fields["text"], self.voices[voice]["files"], fields["seed"])
                )
            case "DELETE", "/v1/voices/", voice if self.voices.pop(voice, None):
                handler.send_body({"status": "ok"})
            case "GET", "/v2/", "voices":
                start = int(request.query.get("next_page_token", 0))
                voices = [
                    {"voice_id": voice_id, "name": voice["name"]}
                    for voice_id, voice in list(self.voices.items())
                ]
                page = {
                    "voices": voices[start : start + 2],
                    "has_more": len(voices) > start + 2,
                    "next_page_token": str(start + 2),
                    "total_count": len(voices),
                }
                handler.send_body(page)
            case _:
                handler.send_body(status=404)

    def store_file(self, content):
        self.files[name := f"file{next(self.ids)}"] = content
        return name

    def enroll_voice(self, fields):
        self.voices[voice := f"voice{next(self.ids)}"] = fields
        return voice

    def fail_requests(self, status, when=lambda request: True, **headers):
        """Respond with `status` where `when(request)`. The body echoes it, as on real servers."""

        def intercept(handler, request):
            if should_fail := when(request):
                handler.send_body(
                    repr((request, dict(request.headers))).encode(), status, **headers
                )
            return should_fail

        self.intercept = intercept

    def set_responder(self, respond):
        """Handle every request with `respond(handler)`."""
        self.intercept = lambda handler, request: respond(handler) or True


@pytest.fixture
def start_server():
    servers = []

    def start():
        servers.append(server := MockServer())
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        return server

    yield start
    for server in servers:
        server.finished.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def connect(server):
    with ExitStack() as sessions:

        def connect(protocol="openai", **options):
            spec = {"name": "http", "protocol": protocol, "url": server.url, "backoff": 0}
            return sessions.enter_context(closing(create("backend", spec | options).load()))

        yield connect


@pytest.fixture(scope="session")
def prompts():
    voices = zip(TEXTS, [120, 210, 150, 180], strict=True)
    return [Prompt(text, make_tone(pitch, len(text) / 14, 16_000), text) for text, pitch in voices]


@pytest.fixture(scope="session")
def mock_models():
    """Return the helper functions from which a test builds a mock model."""
    return SimpleNamespace(
        make_tone=make_tone, estimate_pitch=estimate_pitch, clone_voice=clone_voice
    )
