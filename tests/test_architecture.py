"""The core imports no plugin, and plugins import only the core's exported names.

`lint-imports` checks the layers within the core.
"""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CORE = ROOT / "core/tts_audit"
PLUGINS = sorted(ROOT.glob("plugins/*/tts_audit_*"))
PUBLIC_PACKAGES = [
    "tts_audit",
    "tts_audit.testing",
    *(f"tts_audit.{stub.parent.name}" for stub in CORE.glob("*/__init__.pyi")),
]
PUBLIC_NAMES = {
    "tts_audit",
    *(
        f"{package}.{name}"
        for package in PUBLIC_PACKAGES
        for name in import_module(package).__all__
    ),
}


def iter_imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "tts_audit":
            yield f"tts_audit.{node.attr}"


def find_private_imports(source, own_package):
    names = (name for name in iter_imports(source) if name.startswith("tts_audit"))
    return [n for n in names if n.partition(".")[0] != own_package and n not in PUBLIC_NAMES]


@pytest.mark.parametrize("package", [CORE, *PLUGINS], ids=lambda path: path.name)
def test_package_imports_only_own_and_public_names(package):
    for path in package.rglob("*.py"):
        assert find_private_imports(path.read_text(), package.name) == [], path
    assert (package / "py.typed").exists()


def test_find_private_imports_detects_each_kind():
    assert find_private_imports("import tts_audit_mini", "tts_audit")
    assert find_private_imports("from tts_audit.runtime.store import Store", "tts_audit_f5")
    assert find_private_imports("def f():\n from tts_audit_mini import Mini", "tts_audit_f5")
    assert not find_private_imports("from tts_audit.runtime import Store", "tts_audit_f5")


def test_exported_names_resolve_to_no_module():
    for name in PUBLIC_NAMES - {"tts_audit"}:
        package, _, attribute = name.rpartition(".")
        assert type(getattr(import_module(package), attribute)) is not type(sys), name


@pytest.mark.parametrize("package", PLUGINS, ids=lambda path: path.name)
def test_plugin_has_no_import_cycle(package):
    sources = {}
    for path in package.rglob("*.py"):
        module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        sources[module.removesuffix(".__init__")] = path.read_text()
    graph = {
        module: {name.rpartition(".")[0] for name in iter_imports(source)} & sources.keys()
        for module, source in sources.items()
    }
    graph = {module: imported - {module, package.name} for module, imported in graph.items()}
    assert set(TopologicalSorter(graph).static_order()) == sources.keys()  # It raises on a cycle.


def test_help_lists_plugin_commands_without_importing_numpy_or_pydantic():
    script = """
import sys
from tts_audit.cli import main
main(["--help"], standalone_mode=False)
assert not {"numpy", "pydantic"} & sys.modules.keys()
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert all(f"\n  {name} " in output for name in ("run", "holdout", "compare", "new-plugin"))


@pytest.mark.slow
def test_import_and_device_lookup_change_no_process_state():
    script = """
import os, tracemalloc, av, numpy, soxr, torch, tts_audit
def get_state():
    return dict(os.environ), torch.backends.cuda.cudnn_sdp_enabled()
expected = get_state()
tracemalloc.start()
tts_audit.Audio
assert tracemalloc.get_traced_memory()[1] < 2**24
tracemalloc.stop()
tts_audit.device()
from tts_audit.runtime import compute_context
assert get_state() == expected
with compute_context():
    assert get_state()[1] is False
assert get_state() == expected
"""
    subprocess.run([sys.executable, "-c", script], check=True)
