"""The worker process, which runs a script's functions on request.

It runs as a file under the model's interpreter, so it needs only Python 3.9 and NumPy. Requests
and replies are pickles of built-in values and arrays, on standard input and output.
"""

from __future__ import annotations

import faulthandler
import os
import pickle
import queue
import random
import signal
import sys
import threading
import traceback
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

READY = b"tts-audit worker ready\n"


class PortablePickler(pickle.Pickler):
    """Pickles a value so that it loads without the libraries or the NumPy version that made it."""

    def reducer_override(self, value: Any) -> Any:
        if any(value is cls for cls in (dict, list, tuple, str, float, np.ndarray)):
            return NotImplemented
        if hasattr(value, "detach"):  # A torch tensor, perhaps on a GPU or in bfloat16.
            value = (value.float() if value.is_floating_point() else value).detach().cpu()
        if isinstance(value, np.floating):
            return float, (value.item(),)
        if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "fiu":
            buffer = pickle.PickleBuffer(np.require(array, requirements=["C", "W"]).data)
            return np.ndarray, (array.shape, array.dtype.str, buffer)
        if isinstance(value, Mapping):
            return dict, (list(value.items()),)
        if isinstance(value, (list, tuple)):
            return (list if isinstance(value, list) else tuple), (list(value),)
        return str, (type(value).__name__,)


def send(stream: IO[bytes], message: object) -> None:
    """Write `message` to `stream`. Nothing is written if it can't be pickled."""
    chunks: list[bytes] = []  # A large array becomes a chunk of its own, without a copy.
    PortablePickler(types.SimpleNamespace(write=chunks.append), protocol=5).dump(message)
    stream.writelines(chunks)
    stream.flush()


class Worker:
    """The script's module and its loaded model. Each public method handles one kind of request."""

    def load(self, path: str, source: bytes, checkpoint: str | None) -> None:
        sys.argv = [path]
        sys.path.insert(0, str(Path(path).parent))
        # Its own name could be that of a library which it imports, such as `kokoro`.
        self.module = sys.modules["tts_audit_model"] = types.ModuleType("tts_audit_model")
        self.module.__file__ = path
        exec(compile(source, path, "exec", dont_inherit=True), vars(self.module))
        seed_generators(0)  # A weight that the checkpoint lacks is the same in every process.
        self.model = self.module.load_model(checkpoint)

    def call(self, name: str, seed: int, args: list, kwargs: dict[str, Any]) -> Any:
        seed_generators(seed)
        output = getattr(self.module, name)(self.model, *args, **kwargs)
        return list(output) if isinstance(output, Iterator) else output


def seed_generators(seed: int) -> None:
    """Seed the global generators of `random`, NumPy and, if the script imported it, torch."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized() or torch.backends.mps.is_available():
            torch.manual_seed(seed)


def describe_error(error: BaseException) -> dict[str, Any]:
    """Return the reply for `error`, with its traceback from the script's first frame."""
    frame = error.__traceback__
    while frame and frame.tb_frame.f_globals is globals():
        frame = frame.tb_next
    # torch's CPU allocator raises a plain `RuntimeError`, which only its message identifies.
    is_out_of_memory = (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"
        or "can't allocate memory" in str(error)
    )
    chunks = traceback.format_exception(type(error), error, frame)
    return {"traceback": chunks, "is_out_of_memory": is_out_of_memory}


def read_requests(stream: IO[bytes], requests: queue.SimpleQueue) -> None:
    """Queue the requests from `stream`. When tts-audit exits or dies, kill the process group."""
    try:
        while True:
            requests.put(pickle.load(stream))
    finally:
        if hasattr(os, "killpg"):
            os.killpg(0, signal.SIGKILL)
        os._exit(1)


def main() -> None:
    # The script gets neither pipe: what it prints goes to standard error, and it reads nothing.
    request_stream, reply_stream = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    faulthandler.enable()
    bytes(31 * 2**20)  # After freeing this, glibc reuses smaller blocks without new page faults.
    requests: queue.SimpleQueue = queue.SimpleQueue()
    threading.Thread(target=read_requests, args=(request_stream, requests), daemon=True).start()
    reply_stream.write(READY)
    reply_stream.flush()

    worker = Worker()
    while True:
        method, timeout, arguments = requests.get()
        # This prints the stack and exits even if native code holds the GIL.
        faulthandler.dump_traceback_later(timeout, exit=True, file=2)
        try:
            send(reply_stream, {"output": getattr(worker, method)(*arguments)})
        except BaseException as error:  # Such as `SystemExit` from a library's argument parser.
            send(reply_stream, describe_error(error))
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
