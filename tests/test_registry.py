"""The registration of plugins."""

from importlib.metadata import EntryPoint
from types import ModuleType

import pytest

import tts_audit_standard
from tts_audit import Aligner, hookimpl
from tts_audit.api.registry import Registry
from tts_audit_standard.aligners import Dtw


def make_plugin(hook="register_aligners", classes=(), **attributes):
    module = ModuleType("plugin")
    vars(module).update({hook: hookimpl(lambda: classes), **attributes})
    return module


class AbstractAligner(Aligner):
    name = "abstract"


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [
        (make_plugin("register_alingers"), "unknown hook"),
        (make_plugin(hooks_version=2), "version 2 of the hooks"),
        (make_plugin(classes=[Dtw, int]), "subclasses of Aligner"),
        (make_plugin(classes=[Dtw, AbstractAligner]), "must define align"),
    ],
)
def test_invalid_plugin_registers_nothing(plugin, cause):
    registry = Registry()
    with pytest.raises(Exception, match=cause):
        registry.add(plugin, "third-party")
    assert not registry.components["aligner"]


def test_import_error_is_recorded_and_other_plugins_load():
    registry = Registry()
    registry.load(EntryPoint("first", "no_such_module", "tts_audit"))
    registry.load(EntryPoint("second", "tts_audit_standard", "tts_audit"))
    assert "no_such_module" in registry.load_errors[0]
    assert registry.find("aligner", "dtw") is Dtw


def test_duplicate_name_error_names_both_packages():
    registry = Registry()
    registry.add(tts_audit_standard, "standard")
    registry.add(
        make_plugin(classes=[type("Other", (Dtw,), {"__module__": __name__})]), "third-party"
    )
    with pytest.raises(ValueError, match="standard and third-party each define the aligner 'dtw'"):
        registry.find("aligner", "dtw")


def test_missing_component_error_has_install_command():
    registry = Registry()
    registry.add(tts_audit_standard, "standard")
    with pytest.raises(ValueError, match=r"pip install \. \./plugins/f5"):
        registry.find("backend", "f5")
