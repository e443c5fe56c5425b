"""Writes a new plugin package that works unmodified."""

import re
import shutil
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from tts_audit import HOOKS_VERSION, KINDS, InputError, get_registry, suggest_name

NAME_PATTERN = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
MAX_NAME_LENGTH = 40


def write_plugin(name: str, kind: str, parent: Path) -> Path:
    """Write the package `name` with a component of `kind` into `parent`. Return its directory."""
    if kind not in KINDS:
        raise InputError(
            f"There is no kind of component {kind!r}; {suggest_name(kind, KINDS)}", "unknown_kind"
        )
    if len(name) > MAX_NAME_LENGTH or not NAME_PATTERN.fullmatch(name):
        raise InputError(
            f"{name!r} can't name a plugin. Start with a letter, and use up to {MAX_NAME_LENGTH} "
            "lower-case letters, digits and single hyphens, as in my-voice.",
            "invalid_plugin_name",
        )
    directory = parent / name
    module = f"tts_audit_{name.replace('-', '_')}"
    if owner := _find_name_owner(name, module):
        raise InputError(
            f"The name {name!r} is taken by {owner}. Choose another.", "plugin_name_taken"
        )
    files = _render_files(name, kind, module)
    try:
        directory.mkdir()
    except FileExistsError:
        raise InputError(
            f"{directory} exists already. Choose another name or directory.", "output_exists"
        ) from None
    except OSError as error:
        raise InputError(
            f"Can't make {directory} ({error.strerror}). Use another directory.",
            "output_not_writable",
        ) from None
    try:
        for path, text in files.items():
            (directory / path).parent.mkdir(exist_ok=True)
            (directory / path).write_text(text, encoding="utf-8")
    except OSError:
        shutil.rmtree(directory)
        raise
    return directory


def _find_name_owner(name: str, module: str) -> str | None:
    registry, spellings = get_registry(), {name, name.replace("_", "-")}
    for kind, classes_by_name in registry.components.items():
        for used_name in spellings & classes_by_name.keys():
            return f"the {kind} of {registry.packages[classes_by_name[used_name][0]]}"
    if spellings & registry.merge_hook_results("register_install_hints").keys():
        return "one of tts-audit's own plugins"
    if name in entry_points(group="tts_audit").names or find_spec(module):
        return "an installed plugin"
    return None


def _render_files(name: str, kind: str, module: str) -> dict[str, str]:
    environment = Environment(
        loader=PackageLoader(__name__),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    base, hook = KINDS[kind]
    environment.globals.update(
        name=name,
        kind=kind,
        module=module,
        cls="".join(word.capitalize() for word in re.split("[-_]", name)) + base.__name__,
        base=base.__name__,
        hook=hook,
        hooks_version=HOOKS_VERSION,
    )
    templates = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"{module}/__init__.py": f"{kind}.py",
        "tests/test_contract.py": "test_contract.py",
    }
    files = {path: environment.get_template(f"{t}.jinja").render() for path, t in templates.items()}
    return files | {f"{module}/py.typed": ""}
