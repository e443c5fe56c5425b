"""Reads what a script defines from its syntax tree, without running it."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tts_audit import compute_digest, content_hash

MAX_SCRIPT_BYTES = 2**20
POSITIONAL_INPUTS = {
    "synthesize": ("text", "seed"),
    "compute_loss": ("text", "samples", "sampling_rate", "seed"),
}
"""By function: the inputs that follow the model, in order. Their parameters may have any name."""
NAMED_INPUTS = {
    "synthesize": ("reference_samples", "reference_sampling_rate", "reference_text", "language"),
    "compute_loss": ("language",),
}


@dataclass(frozen=True)
class Function:
    """A function of the script, and the inputs that its parameters take after the model."""

    name: str
    line_number: int
    positional_inputs: Sequence[str]
    keyword_inputs: dict[str, str]
    """The input of each parameter that is passed by keyword."""

    @property
    def is_batched(self) -> bool:
        return self.name.endswith("_batch")

    @property
    def inputs(self) -> list[str]:
        return [*self.positional_inputs, *self.keyword_inputs.values()]


@dataclass(frozen=True)
class Definition:
    """A script's source and functions. A batched form takes precedence."""

    source: bytes
    code_hash: str
    """Covers the source, and the modules beside the script that it imports."""
    synthesize: Function | None
    compute_loss: Function | None


def read_definition(path: Path) -> Definition:
    """Return the definition of the script at `path`. Raise `ValueError` if it is invalid."""
    if not path.is_file() or path.stat().st_size > MAX_SCRIPT_BYTES:
        raise ValueError(f"{path} is not a Python file of at most 1 MB; correct `path`")
    source = path.read_bytes()
    try:
        tree = ast.parse(source, path)
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"{path} is not valid Python: {error}") from None
    nodes = {node.name: node for node in _iter_module_functions(tree)}
    functions = {}
    for name in POSITIONAL_INPUTS:
        node = nodes.get(f"{name}_batch") or nodes.get(name)
        functions[name] = _read_function(node, name, path) if node else None
    if "load_model" not in nodes or not any(functions.values()):
        raise ValueError(
            f"{path} must define load_model, and synthesize, compute_loss or both, each with "
            "`def` in that file; `tts-audit init script` writes an example"
        )
    module_hashes = sorted(map(content_hash, _find_local_modules(tree, path.parent) - {path}))
    return Definition(source, compute_digest(content_hash(source), module_hashes), **functions)


def _iter_module_functions(parent: ast.AST) -> Iterator[ast.FunctionDef]:
    """Yield the functions that `parent` defines outside any function or class."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.FunctionDef):
            yield node
        elif isinstance(node, ast.If | ast.Try | ast.With | ast.ExceptHandler):
            yield from _iter_module_functions(node)


def _read_function(node: ast.FunctionDef, kind: str, path: Path) -> Function:
    """Match the parameters of `node` to the inputs of `kind`: by name, or else by position."""
    known_inputs = (*POSITIONAL_INPUTS[kind], *NAMED_INPUTS[kind])
    input_by_name = {name + suffix: name for name in known_inputs for suffix in ("", "s")}
    positional = [parameter.arg for parameter in (*node.args.posonlyargs, *node.args.args)]
    required_count = len(positional) - len(node.args.defaults)
    optional = [*positional[max(required_count, 1) :], *(p.arg for p in node.args.kwonlyargs)]

    named = {input_by_name.get(name) for name in (*positional, *optional)}
    unnamed = (name for name in POSITIONAL_INPUTS[kind] if name not in named)
    positional_inputs = [
        input_by_name.get(name) or next(unnamed, "") for name in positional[1:required_count]
    ]
    keyword_inputs = {name: input_by_name[name] for name in optional if name in input_by_name}
    function = Function(node.name, node.lineno, positional_inputs, keyword_inputs)

    has_model = bool(positional) and positional[0] not in input_by_name
    essential_input = "text" if kind == "synthesize" else "samples"
    if not has_model or "" in positional_inputs or essential_input not in function.inputs:
        raise ValueError(
            f"{path}, line {node.lineno}: {node.name} must take (model, "
            f"{', '.join(POSITIONAL_INPUTS[kind])}), and may also take "
            f"{', '.join(NAMED_INPUTS[kind])}; give any other parameter a default"
        )
    return function


def _find_local_modules(tree: ast.AST, directory: Path) -> set[Path]:
    """Return the files in `directory` that `tree` imports, directly or through each other."""
    files: set[Path] = set()
    pending = [tree]
    while pending:
        for name in set(_iter_imported_names(pending.pop())):
            candidates = {*directory.glob(f"{name}.py"), *directory.glob(f"{name}/**/*.py")}
            for file in candidates - files:
                files.add(file)
                with suppress(SyntaxError, ValueError):  # The script may never reach the import.
                    pending.append(ast.parse(file.read_bytes()))
    return files


def _iter_imported_names(tree: ast.AST) -> Iterator[str]:
    """Yield the top-level name of each absolute import in `tree`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
