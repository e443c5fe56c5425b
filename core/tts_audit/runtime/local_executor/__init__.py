"""The core's own plugin. `--help` imports every plugin, so the executor is imported on demand."""

from typing import TYPE_CHECKING

from tts_audit.api.hookspecs import hookimpl

if TYPE_CHECKING:
    from tts_audit.api.executor import Executor


@hookimpl
def register_executors() -> list[type["Executor"]]:
    from tts_audit.runtime.local_executor.executor import Local

    return [Local]
