"""A small text-to-speech model and a generated corpus, for the first run, tests and benchmarks."""

from typing import TYPE_CHECKING

from tts_audit import hookimpl

if TYPE_CHECKING:
    from tts_audit import Backend, Corpus

hooks_version = 1


@hookimpl
def register_backends() -> "list[type[Backend]]":
    from tts_audit_mini.backend import Mini

    return [Mini]


@hookimpl
def register_corpora() -> "list[type[Corpus]]":
    from tts_audit_mini.corpus import Generated

    return [Generated]


@hookimpl
def register_templates() -> dict[str, str]:
    from importlib.resources import files

    return {"example": (files(__name__) / "example.yaml").read_text("utf-8")}
