"""Codec language models as backends. To add a model family, subclass `TokenLM` and `Codec`."""

from typing import TYPE_CHECKING

import lazy_loader

from tts_audit import hookimpl

if TYPE_CHECKING:
    from tts_audit import Backend
    from tts_audit_codec_lm.backend import Layout, TokenLM
    from tts_audit_codec_lm.codec import Codec

__all__ = ["Codec", "Layout", "TokenLM"]

# No lazy `__dir__`: pluggy reads every attribute in `dir()`, which would import these modules.
__getattr__, _, _ = lazy_loader.attach(
    __name__, submod_attrs={"backend": ["Layout", "TokenLM"], "codec": ["Codec"]}
)

hooks_version = 1


@hookimpl
def register_backends() -> "list[type[Backend]]":
    from tts_audit_codec_lm.csm import Csm
    from tts_audit_codec_lm.orpheus import Orpheus

    return [Csm, Orpheus]
