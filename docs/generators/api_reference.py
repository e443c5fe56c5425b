"""Renders api.md from the core's stubs and docstrings. It parses the source, and imports none."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

CORE_DIRECTORY = Path(__file__).parents[2] / "core" / "tts_audit"
INTRODUCTION = """# API reference

The names that scripts and plugins may import. [From Python](python.md) and
[writing a plugin](plugins.md) show them in use. The names that those guides show are stable between
releases. The packages below `tts_audit.testing` serve the bundled checks, reports and commands, and
may change. `python docs/generate.py` writes this page from the docstrings.
"""

Definition = tuple[ast.stmt, str]
"""A statement that defines a name, and its docstring."""


def render_page() -> str:
    packages = {"tts_audit": _find_exports(CORE_DIRECTORY)}
    packages["tts_audit.testing"] = {
        "check_contract": CORE_DIRECTORY / "testing" / "__init__.py",
        "sample_records": CORE_DIRECTORY / "testing" / "fixtures.py",
    }
    for stub in sorted(CORE_DIRECTORY.glob("*/__init__.pyi")):
        packages[f"tts_audit.{stub.parent.name}"] = _find_exports(stub.parent)
    lines = [INTRODUCTION]
    for package, exports in packages.items():
        lines += [f"## `{package}`", ""]
        for name in sorted(exports, key=str.casefold):
            definitions = dict(_iter_definitions(ast.parse(exports[name].read_text("utf-8")).body))
            lines += _render_definition(name, *definitions[name])
    return "\n".join(lines)


def _find_exports(directory: Path) -> dict[str, Path]:
    """Return the source file of each name in the stub of the package `directory`."""
    exports = {}
    for node in ast.parse((directory / "__init__.pyi").read_text("utf-8")).body:
        if isinstance(node, ast.ImportFrom):
            path = directory.joinpath(*node.module.split("."))
            source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
            exports |= dict.fromkeys((alias.name for alias in node.names), source)
    return exports


def _iter_definitions(body: list[ast.stmt]) -> Iterator[tuple[str, Definition]]:
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, (node, ast.get_docstring(node) or "")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            has_docstring = (
                isinstance(following, ast.Expr) and type(following.value) is ast.Constant
            )
            docstring = following.value.value if has_docstring else ""
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            for name in getattr(target, "elts", [target]):
                yield ast.unparse(name), (node, docstring)


def _render_definition(name: str, node: ast.stmt, docstring: str) -> list[str]:
    lines = [f"### `{name}`", ""]
    if not isinstance(node, ast.ClassDef) or node.bases:
        lines += [f"`{_format_signature(name, node)}`", ""]
    lines += [docstring, ""] if docstring else []
    if not isinstance(node, ast.ClassDef):
        return lines
    rows = [
        f"| {_format_cell(f'`{_format_signature(member, child)}`')} | {_format_cell(text)} |"
        for member, (child, text) in _iter_definitions(node.body)
        if not member.startswith(("_", "model_config"))
    ]
    return [*lines, "| Member | Description |", "| --- | --- |", *rows, ""] if rows else lines


def _format_signature(name: str, node: ast.stmt) -> str:
    if isinstance(node, ast.ClassDef):
        signature = f"class {name}({', '.join(map(ast.unparse, node.bases))})"
    elif isinstance(node, ast.FunctionDef):
        returns = ast.unparse(node.returns)
        parameters = re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(node.args))
        is_property = any("property" in ast.unparse(each) for each in node.decorator_list)
        signature = f"{name}: {returns}" if is_property else f"{name}({parameters}) -> {returns}"
    elif isinstance(node, ast.AnnAssign):
        signature = f"{name}: {ast.unparse(node.annotation)}"
    else:
        signature = ast.unparse(node)
    return signature.replace("`", "") if len(signature) < 400 else name


def _format_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")
