"""An executor that distributes an audit over one machine's GPUs or over a Ray cluster."""

from typing import TYPE_CHECKING

from tts_audit import hookimpl

if TYPE_CHECKING:
    from tts_audit import Executor

hooks_version = 1


@hookimpl
def register_executors() -> "list[type[Executor]]":
    from tts_audit_ray.executor import Ray

    return [Ray]
