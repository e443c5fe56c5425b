"""Measures the example's time, threads, memory and AUC, then a second run and --help."""

import json
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import psutil
from common import create_parser, measure_command, print_table

parser = create_parser(__doc__, needs_speech=False)
parser.add_argument("--seeds", type=int, nargs="+", default=[0])
parser.add_argument("--program", default="tts-audit", help="such as an earlier release's")
parser.add_argument("--busy", action="store_true", help="keep one core busy meanwhile")
options = parser.parse_args()
thread_counts = [0]
stop_event = threading.Event()


def count_threads() -> None:
    while not stop_event.wait(0.25):
        with suppress(psutil.Error):
            thread_counts.extend(child.num_threads() for child in psutil.Process().children())


rows = []
with ExitStack() as stack:
    threading.Thread(target=count_threads).start()
    stack.callback(stop_event.set)
    if options.busy:
        stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
    for seed in options.seeds:
        directory = options.output / f"example-{seed}"
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(parents=True)
        measure_command(options.program, "init", directory=directory)
        config, output = directory / "audit.yaml", directory / "runs/example"
        config.write_text(config.read_text().replace("seed: 0", f"seed: {seed}"))
        seconds, memory = measure_command(options.program, "run", config)
        generation_sizes = [path.stat().st_size for path in output.glob("store/generations/*/*")]
        rerun_seconds, _ = measure_command(options.program, "run", config)
        results = json.loads((output / "results.json").read_text())["results"]
        aucs = {f"{r['attack']}, {r['level']} AUC": f"{r['auc']:.3f}" for r in results}
        sizes = [
            f"{memory:.1f} GB",
            max(thread_counts),
            f"{len(generation_sizes):,} in {sum(generation_sizes) / 1e6:.0f} MB",
        ]
        rows.append([seed, f"{seconds:.0f} s", *sizes, f"{rerun_seconds:.1f} s", *aucs.values()])
print_table(["Seed", "Time", "Memory", "Threads", "Generations", "Second run", *aucs], rows)
print(f"--help: {min(measure_command(options.program, '--help')[0] for _ in range(5)):.2f} s")
