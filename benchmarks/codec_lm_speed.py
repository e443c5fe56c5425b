"""Times CSM and Orpheus against transformers' `generate` and loss, with random weights."""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from common import create_parser, measure_best_time, print_table
from snac import SNAC

from tts_audit import Audio, Prompt, Record, Request, create
from tts_audit_codec_lm import testing

TEXT, MAX_SECONDS = "The birch canoe slid on the smooth planks.", 2

parser = create_parser(__doc__, needs_speech=False)
parser.add_argument("--layers", type=int, default=1, help="the releases have 16 and 28")
parser.add_argument("--rows", type=int, default=4, help="generations")
options = parser.parse_args()
rng = np.random.default_rng(0)


def generate_clip() -> Audio:
    """Return a new random clip, so that no cached codes are reused."""
    return Audio(rng.normal(0, 0.1, 4 * 24_000).astype(np.float32), 24_000)


def time_backend(spec: dict) -> list[float]:
    """Return the seconds of generation and of one loss, for the backend `spec`.

    A random model never stops, so every generation reaches its cap and neither side decodes it.
    """
    backend = create("backend", spec | {"longest": MAX_SECONDS})
    synthesizer = backend.load()
    prompt = Prompt(TEXT, generate_clip(), "").restrict_to("text")
    generation_seconds = measure_best_time(
        lambda: [*synthesizer.speak_many([Request(prompt, range(options.rows))])], 1
    )
    compute_loss = create("probe", "loss").load(create("backend", spec))
    return [
        generation_seconds,
        measure_best_time(lambda: compute_loss(Record("", b"", TEXT), generate_clip(), 0), 3),
    ]


def time_generate(network: object, tokens: torch.Tensor, **settings: object) -> list[float]:
    """Return the seconds of `generate` row by row, as per-row seeds require, and batched."""
    settings |= {"do_sample": True, "top_k": 50}
    batch = tokens.repeat(options.rows, 1)
    serial_seconds = measure_best_time(lambda: network.generate(tokens, **settings), 1)
    return [
        options.rows * serial_seconds,
        measure_best_time(lambda: network.generate(batch, **settings), 1),
    ]


@torch.inference_mode()
def time_csm(directory: Path) -> tuple[list[float], list[float]]:
    mimi = transformers.MimiModel.from_pretrained("kyutai/mimi")
    layers = {"num_hidden_layers": options.layers}
    depth = {"num_hidden_layers": max(options.layers // 4, 1)}
    testing.write_csm(directory, mimi, layers | {"hidden_size": 2048}, depth)
    network = transformers.CsmForConditionalGeneration.from_pretrained(directory)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(directory / "tokenizer.json"), pad_token="<|end_of_text|>"
    )
    processor = transformers.CsmProcessor(transformers.EncodecFeatureExtractor(), tokenizer)
    text = f"<|begin_of_text|>[0]{TEXT}<|end_of_text|>"
    turn = f"{text}<|AUDIO|><|audio_eos|>"
    settings = {"max_new_tokens": int(12.5 * MAX_SECONDS) + 2, "depth_decoder_do_sample": True}
    upstream_seconds = time_generate(network, processor(text)["input_ids"], **settings)
    loss_seconds = measure_best_time(
        lambda: network(**processor(turn, [generate_clip().samples], output_labels=True)), 3
    )
    return [*upstream_seconds, loss_seconds], time_backend({"name": "csm", "model": str(directory)})


@torch.inference_mode()
def time_orpheus(directory: Path) -> tuple[list[float], list[float]]:
    widths = {"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": options.layers}
    testing.write_orpheus(directory, widths | {"num_attention_heads": 24, "num_key_value_heads": 8})
    testing.write_snac(directory / "snac", {"encoder_dim": 48, "decoder_dim": 1024})
    network = transformers.LlamaForCausalLM.from_pretrained(directory)
    snac = SNAC.from_pretrained(str(directory / "snac"))
    prompt = torch.arange(len(TEXT) + 6)[None]
    length = 7 * (int(MAX_SECONDS * 24_000 / 2048) + 1)
    sampling = {"temperature": 0.6, "top_p": 0.95, "repetition_penalty": 1.1, "eos_token_id": -1}
    upstream_seconds = time_generate(network, prompt, max_new_tokens=length + 1, **sampling)

    def compute_upstream_loss() -> None:
        codes = snac.encode(torch.tensor(generate_clip().samples)[None, None])
        network(tokens := torch.cat([prompt, *codes], 1), labels=tokens)

    spec = {"name": "orpheus", "model": str(directory), "codec": str(directory / "snac")}
    return [*upstream_seconds, measure_best_time(compute_upstream_loss, 3)], time_backend(spec)


rows = []
for name, time_family in [("csm", time_csm), ("orpheus", time_orpheus)]:
    with tempfile.TemporaryDirectory() as directory:
        upstream_times, backend_times = time_family(Path(directory))
    serial_seconds, batched_seconds, upstream_loss_seconds = upstream_times
    generation_seconds, loss_seconds = backend_times
    ratios = (
        serial_seconds / generation_seconds,
        batched_seconds / generation_seconds,
        upstream_loss_seconds / loss_seconds,
    )
    rows.append([name, *(f"{ratio:.1f}" for ratio in ratios)])
print_table(["Times as fast as", "`generate`, row by row", "`generate`, batched", "The loss"], rows)
