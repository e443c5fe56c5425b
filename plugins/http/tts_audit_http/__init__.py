"""The `http` backend for black-box endpoints. The exports are for plugins that add a protocol."""

from typing import TYPE_CHECKING

import lazy_loader

from tts_audit import hookimpl

if TYPE_CHECKING:
    from tts_audit import Backend
    from tts_audit_http.errors import RejectedError, RequestError
    from tts_audit_http.protocols.base import Protocol, SynthesizeFn

__all__ = ["Protocol", "RejectedError", "RequestError", "SynthesizeFn"]

# Without lazy_loader's `__dir__`: pluggy reads every attribute in `dir()`, which would import them.
__getattr__, _, _ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "errors": ["RejectedError", "RequestError"],
        "protocols.base": ["Protocol", "SynthesizeFn"],
    },
)

hooks_version = 1


@hookimpl
def register_hookspecs() -> list[object]:
    from tts_audit_http import hookspecs

    return [hookspecs]


@hookimpl
def register_backends() -> "list[type[Backend]]":
    from tts_audit_http.backend import Http

    return [Http]


@hookimpl
def register_protocols() -> "list[type[Protocol]]":
    from tts_audit_http.protocols import BUNDLED_PROTOCOLS

    return BUNDLED_PROTOCOLS


@hookimpl
def register_templates() -> dict[str, str]:
    from importlib.resources import files

    return {"endpoint": files(__name__).joinpath("endpoint.yaml").read_text("utf-8")}
