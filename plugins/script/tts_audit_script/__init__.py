"""The `script` backend: any model, through a Python file that runs in the model's environment."""

from typing import TYPE_CHECKING

from tts_audit import hookimpl

if TYPE_CHECKING:
    from tts_audit import Backend

hooks_version = 1


@hookimpl
def register_backends() -> "list[type[Backend]]":
    from tts_audit_script.backend import Script

    return [Script]


@hookimpl
def register_templates() -> dict[str, dict[str, str]]:
    from importlib.resources import files

    directory = files(__name__) / "templates"
    sources = {"audit.yaml": "audit.yaml", "model.py": "model.py.txt"}
    return {
        "script": {name: (directory / file).read_text("utf-8") for name, file in sources.items()}
    }
