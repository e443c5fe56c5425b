"""Writes the config reference, the API reference and the JSON Schema from the code.

It needs every plugin installed.
"""

import json
import runpy
from pathlib import Path

from tts_audit_scaffold.json_schema import build_json_schema

DOCS_DIRECTORY = Path(__file__).parent


def build_pages() -> dict[str, str]:
    """Return the content of each generated file, by name."""
    config_module = runpy.run_path(str(DOCS_DIRECTORY / "generators" / "config_reference.py"))
    api_module = runpy.run_path(str(DOCS_DIRECTORY / "generators" / "api_reference.py"))
    schema = build_json_schema()
    return {
        "reference.md": config_module["render_page"](schema),
        "api.md": api_module["render_page"](),
        "audit.schema.json": json.dumps(schema, indent=1) + "\n",
    }


if __name__ == "__main__":
    for name, text in build_pages().items():
        (DOCS_DIRECTORY / name).write_text(text, "utf-8")
