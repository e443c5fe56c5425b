"""Times each stage of an audit of F5-TTS with WavLM-large, and extrapolates to a paper's cell.

Both have their released sizes and random weights. It needs a CUDA GPU and `nvidia-ml-py`.
"""

import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import torch
from common import create_parser, get_device_name, print_table, write_wavlm

import tts_audit
from tts_audit.pipeline.measure.generation import GenerationTask
from tts_audit.pipeline.measure.similarity import SimilarityTask
from tts_audit.runtime import model_cache
from tts_audit_f5.testing import RELEASE_DIMENSIONS, write_model, write_vocoder

CELL_RECORDS, CELL_EPOCHS = 5000, 100
parser = create_parser(__doc__)
parser.add_argument("--records", type=int, default=60, help="members")
parser.add_argument("--epochs", type=int, default=20)
options = parser.parse_args()
directory = options.output.resolve() / "gpu"
shutil.rmtree(directory, ignore_errors=True)
write_model(directory / "f5", RELEASE_DIMENSIONS)
write_vocoder(directory / "vocos", 512, 8)
write_wavlm(directory / "wavlm")

stage_stack = ["The rest"]
seconds = defaultdict[str, float](float)
work_counts = defaultdict[str, int](int)
utilization = defaultdict[str, list[int]](list)


def instrument_method(
    owner: Any, method: str, get_stage: Callable[..., str], count_work: Callable[..., int]
) -> None:
    """Record the time and work of `owner.method`, excluding the time of nested stages."""

    @wraps(original := getattr(owner, method))
    def timed_call(*args: Any) -> Any:
        stage_stack.append(get_stage(*args))
        start_time = time.perf_counter()
        result = original(*args)
        name, elapsed = stage_stack.pop(), time.perf_counter() - start_time
        seconds[name] += elapsed
        seconds[stage_stack[-1]] -= elapsed
        work_counts[name] += count_work(*args)
        return result

    setattr(owner, method, timed_call)


def poll_utilization() -> None:
    while True:
        time.sleep(0.1)
        utilization[stage_stack[-1]].append(torch.cuda.utilization())


instrument_method(
    tts_audit.Training, "_run_optimizer_step", lambda *_: "Fine-tuning steps", lambda *_: 1
)
instrument_method(
    GenerationTask,
    "__call__",
    lambda _: "Generating",
    lambda task: sum(len(item.repeats) for item in task.items),
)
instrument_method(
    SimilarityTask,
    "__call__",
    lambda task: f"Comparing with {task.extractor.name}",
    SimilarityTask.count_generations,
)
instrument_method(model_cache, "get_or_load_model", lambda *_: "Loading models", lambda *_: 0)
threading.Thread(target=poll_utilization, daemon=True).start()
start_time = time.perf_counter()
tts_audit.run(
    {
        "output": directory / "audit",
        "base": {"name": "f5", "model": str(directory / "f5"), "vocoder": str(directory / "vocos")},
        "data": {"corpus": options.speech},
        "split": {"records": options.records},
        "finetune": {"epochs": options.epochs},
        "attacks": [{"extractor": {"name": "wavlm", "model": str(directory / "wavlm")}}],
    }
)
seconds["The rest"] += time.perf_counter() - start_time


def format_row(stage: str) -> list[str]:
    """Return the table row of `stage`. A stage with no work count is assumed not to scale."""
    count, scale = work_counts[stage], CELL_RECORDS / options.records
    scale *= CELL_EPOCHS / options.epochs if stage == "Fine-tuning steps" else 1
    count_cells = [f"{count:,}", f"{1000 * seconds[stage] / count:.2f}"] if count else ["", ""]
    hours = seconds[stage] * (scale if count else 1) / 3600
    return [
        stage,
        f"{seconds[stage]:.1f}",
        *count_cells,
        f"{np.mean(utilization[stage]):.0f}%",
        f"{hours:.2f}",
    ]


print(get_device_name())
print_table(
    ["Stage", "Seconds", "Count", "ms each", "GPU busy", "A cell, hours"], map(format_row, seconds)
)
