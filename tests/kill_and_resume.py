"""Kills audits at random times, resumes them, and prints the number of kills.

It forks, so that each run starts with its libraries loaded and is killed during the audit.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

import tts_audit
from tts_audit.training import finetune_jobs
from tts_audit_mini import corpus

KILL_COUNT = 5
finetune_jobs.MIN_SAVE_INTERVAL_SECONDS = 0
corpus.SLOTS = corpus.SLOTS[1:4]  # Sentences of three words are faster.


def run_audit(name):
    tts_audit.run(
        {
            "output": Path(sys.argv[1], name),
            "base": "mini",
            "data": {"corpus": {"format": "generated", "speakers": 4, "sentences": 4}},
            "finetune": {"epochs": 8, "batch_size": 1},
            "attacks": [{"extractor": "mel", "scorer": "mean", "repeats": 4}],
        }
    )


run_audit("warm-up")
start_time = time.monotonic()
run_audit("uninterrupted")
duration = time.monotonic() - start_time
rng, kill_count = random.Random(0), 0
for attempt in range(200):
    if not (child_pid := os.fork()):
        run_audit(str(attempt))
        os._exit(0)
    time.sleep(rng.uniform(0, duration))
    os.kill(child_pid, signal.SIGKILL)
    kill_count += os.WIFSIGNALED(os.waitpid(child_pid, 0)[1])
    run_audit(str(attempt))
    if kill_count == KILL_COUNT:
        break
print(kill_count)
