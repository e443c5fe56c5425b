"""Registers the installed plugins, and builds components from their names and options."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint
from itertools import chain
from pathlib import Path
from typing import Any

import pluggy
from pydantic import GetPydanticSchema, ValidationError, ValidationInfo
from pydantic_core import core_schema

from tts_audit.api.component import Component, get_config_directory
from tts_audit.api.discovery import create_manager, isolate_plugin, list_entry_points
from tts_audit.api.errors import InputError, suggest_name
from tts_audit.api.hookspecs import Defaults
from tts_audit.api.kinds import KINDS
from tts_audit.api.validation import format_validation_errors


@dataclass
class Registry:
    """The plugins that were loaded, and their components."""

    manager: pluggy.PluginManager = field(default_factory=create_manager)
    components: dict[str, dict[str, list[type[Component]]]] = field(
        default_factory=lambda: {kind: {} for kind in KINDS}
    )
    """By kind and name. More than one class under a name is a conflict."""
    packages: dict[type[Component], str] = field(default_factory=dict)
    """The distribution that defines each component."""
    load_errors: list[str] = field(default_factory=list)
    extra_hookspecs: list[object] = field(default_factory=list)

    def add(self, plugin: object, package: str) -> None:
        """Register all of `plugin`, or raise and register none of it."""
        own_hookspecs = [*chain(*isolate_plugin(plugin).hook.register_hookspecs())]
        isolated = isolate_plugin(plugin, [*self.extra_hookspecs, *own_hookspecs])
        isolated.check_pending()
        components = list(_iter_components(isolated))
        for hook in ("register_checks", "register_reporters", "register_commands"):
            getattr(isolated.hook, hook)()  # An import error must mark the plugin as broken.

        for module in own_hookspecs:
            self.manager.add_hookspecs(module)
        self.extra_hookspecs += own_hookspecs
        self.manager.register(plugin)
        for kind, component in components:
            self.components[kind].setdefault(component.name, []).append(component)
            self.packages[component] = package

    def load(self, entry_point: EntryPoint) -> None:
        """Add the plugin at `entry_point`, or record in `load_errors` why that failed."""
        package = entry_point.dist.name if entry_point.dist else entry_point.name
        try:
            self.add(entry_point.load(), package)
        except Exception as error:
            self.load_errors.append(
                f"The plugin {entry_point.name!r} of {package} is not loaded: "
                f"{type(error).__name__}: {error}"
            )

    def merge_hook_results(self, hook: str) -> dict[str, Any]:
        """Return the union of the mappings that the plugins return from `hook`."""
        mappings = getattr(self.manager.hook, hook)()
        return {key: value for mapping in mappings for key, value in mapping.items()}

    def get_defaults(self) -> Defaults:
        """Return the settings that a config gets where it gives none."""
        if (defaults := self.manager.hook.get_defaults()) is None:
            hint = "No plugin supplies the default settings. Reinstall tts-audit."
            raise InputError([*self.load_errors, hint], "no_defaults")
        return defaults

    def find(self, kind: str, name: str) -> type[Component]:
        """Return the class of the component `name`. Raise `ValueError` unless there is one."""
        known = self.components[kind]
        if name not in known:
            if command := self.merge_hook_results("register_install_hints").get(name):
                raise ValueError(f"the {kind} {name!r} is not installed; install it with {command}")
            raise ValueError(f"there is no {kind} {name!r}; {suggest_name(name, known)}")
        if len(known[name]) > 1:
            packages = " and ".join(self.packages[cls] for cls in known[name])
            raise ValueError(f"{packages} each define the {kind} {name!r}; uninstall one")
        return known[name][0]

    def detect_corpus_format(self, location: str, directory: Path) -> str:
        """Return the name of the best reader for `location`, a path from `directory` or a name."""
        path = directory / Path(location).expanduser()
        readers: dict[str, Any] = {name: cls[0] for name, cls in self.components["corpus"].items()}
        if not path.exists():
            for name, reader in readers.items():
                if reader.can_fetch(location, directory):
                    return name
            raise ValueError(
                f"{path} does not exist (a path is relative to the file that holds it)"
            )
        priority, name = max((reader.recognises(path), name) for name, reader in readers.items())
        if not priority:
            raise ValueError(
                f"{path} is in no known layout; write a CSV with the columns audio, text and "
                f"speaker, or set `format` to one of {', '.join(sorted(readers))}"
            )
        return name


def _iter_components(manager: pluggy.PluginManager) -> Iterator[tuple[str, type[Component]]]:
    """Yield the kind and class of each component in `manager`. Raise `TypeError` if invalid."""
    for kind, (base, hook) in KINDS.items():
        for cls in chain(*getattr(manager.hook, hook)()):
            if not (isinstance(cls, type) and issubclass(cls, base)):
                raise TypeError(f"{hook} must return subclasses of {base.__name__}")
            if cls.__abstractmethods__:
                missing = ", ".join(sorted(cls.__abstractmethods__))
                raise TypeError(f"{cls.__name__} must define {missing}")
            if not hasattr(cls, "name"):
                raise TypeError(f"{cls.__name__} must define name")
            yield kind, cls


@cache
def get_registry() -> Registry:
    """Return the registry of the installed plugins."""
    registry = Registry()
    # A hook spec must be added before the plugins that implement it.
    for entry_point in sorted(list_entry_points(), key=_adds_hookspecs, reverse=True):
        registry.load(entry_point)
    return registry


def _adds_hookspecs(entry_point: EntryPoint) -> bool:
    with suppress(Exception):  # `Registry.load` reports it.
        return hasattr(entry_point.load(), "register_hookspecs")
    return False


def list_registered(hook: str) -> list[Any]:
    """Return all items that the installed plugins return from `hook`, in plugin order."""
    results = getattr(get_registry().manager.hook, hook)()
    return [item for items in reversed(results) for item in items]


def create(kind: str, spec: object) -> Any:
    """Return a component of `kind`. `spec` is its name, or a mapping of `name` and its options."""
    if kind not in KINDS:
        raise InputError(
            f"There is no kind of component {kind!r}; {suggest_name(kind, KINDS)}", "unknown_kind"
        )
    try:
        return _build_component(kind, spec, Path.cwd())
    except ValidationError as error:
        raise InputError(format_validation_errors(error, kind), "invalid_config") from None
    except ValueError as error:
        raise InputError(str(error), "invalid_config") from None


def by_name(kind: str) -> Any:
    """Return an annotation with which an option holds a component of `kind`, given as in a config.

    `segmenter: Annotated[Segmenter, by_name("segmenter")] = Field("ctc", validate_default=True)`
    """

    def validate(spec: object, info: ValidationInfo) -> Any:
        return _build_component(kind, spec, get_config_directory(info))

    def get_schema(_type: Any, _handler: Any) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(
            validate,
            json_schema_input_schema=core_schema.any_schema(
                metadata={"pydantic_js_updates": {"component": kind}}
            ),
            serialization=core_schema.plain_serializer_function_ser_schema(Component.to_config),
        )

    return GetPydanticSchema(get_schema)


def _build_component(kind: str, spec: object, directory: Path) -> Any:
    """Like `create`, but raise the errors that pydantic expects from a validator."""
    if isinstance(spec, KINDS[kind][0]):
        return spec
    options = _convert_to_options(kind, spec)
    name = options.pop("name", None)
    if kind == "corpus":
        name = options.pop("format", name)
        if name is None and "path" in options:
            name = get_registry().detect_corpus_format(str(options["path"]), directory)
    if name is None:
        key = "`path` or `format`" if kind == "corpus" else "`name`"
        raise ValueError(f"{key} is missing; `tts-audit plugins` lists each {kind}")
    component_class = get_registry().find(kind, str(name))
    return component_class.model_validate(options, context={"directory": directory})


def _convert_to_options(kind: str, spec: object) -> dict[str, Any]:
    """Return `spec` as a mapping of a component's name and options."""
    if isinstance(spec, Mapping):
        return dict(spec)
    if isinstance(spec, str | int | Path):
        return {"path" if kind == "corpus" else "name": str(spec)}
    for name, classes in get_registry().components[kind].items():
        if (options := classes[0].infer_options(spec)) is not None:
            return {"name": name, **options}
    raise ValueError(f"give the {kind} as a name, or as a mapping of `name` and its options")
