"""The base classes of options and components, and the types of options that name files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ModelWrapValidatorHandler,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from tts_audit.api.errors import suggest_name
from tts_audit.api.hashing import compute_digest, content_hash
from tts_audit.api.validation import combine_errors


class Options(BaseModel):
    """Settings from a config. They are immutable, and an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="wrap")
    @classmethod
    def _add_hints(cls, value: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return validate(value)
        except ValidationError as exception:
            errors = exception.errors()
            for error in errors:
                if error["type"] == "extra_forbidden":
                    hint = suggest_name(str(error["loc"][-1]), cls.model_fields)
                    error["type"], error["msg"] = "unknown_key", f"unknown key; {hint}"
                elif error["input"] is None:
                    error["type"] = "null_value"
            raise combine_errors(errors) from None


def get_config_directory(info: ValidationInfo) -> Path:
    """Return the directory that the relative paths of the config being validated start from."""
    return (info.context or {}).get("directory", Path.cwd())


def resolve_config_path(path: Path, info: ValidationInfo) -> Path:
    """Return `path` as an absolute path, taking it as relative to the config's directory."""
    path = get_config_directory(info) / path.expanduser()
    # A symlink to a file is kept: a model in the hub's cache has its other files beside the link.
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def is_path_name(model: str, info: ValidationInfo) -> bool:
    """Return whether `model` names a local path, and not a hub repository."""
    looks_like_path = model.startswith((".", "/", "~")) or model.count("/") != 1
    return looks_like_path or resolve_config_path(Path(model), info).exists()


class _LocalModelName(str):
    """A `ModelName` that is a path."""


def _validate_input_path(path: Path, info: ValidationInfo) -> Path:
    path = resolve_config_path(path, info)
    if not path.exists():
        raise ValueError(f"{path} does not exist (a path is relative to the file that holds it)")
    return path


def _validate_model_name(model: str, info: ValidationInfo) -> str:
    if is_path_name(model, info):
        return _LocalModelName(_validate_input_path(Path(model), info))
    return model


InputPath = Annotated[Path, AfterValidator(_validate_input_path)]
"""A file or directory that must exist. Its content, not its name, goes into fingerprints."""

ModelName = Annotated[str, AfterValidator(_validate_model_name)]
"""A hub model's name, or a directory. Open it with `fetch_model`."""


class Operational:
    """Marks an option that never changes a result: `Annotated[int, Operational]`."""


class Component(Options):
    """A named part of an audit. Its fields are its options.

    A component is only a description: cheap to build, stateless, and sent to workers by pickle.
    Heavy imports and weights belong in the methods that do the work.
    """

    kind: ClassVar[str]
    name: ClassVar[str]
    revision: ClassVar[int] = 1
    """Increment it when the same options give other results, to invalidate cached work."""
    languages: ClassVar[frozenset[str] | None] = None
    """The language codes that it supports, or None for all."""

    def __hash__(self) -> int:
        return hash(type(self))  # An option may hold a mapping, which is not hashable.

    @classmethod
    def infer_options(cls, value: object) -> dict[str, Any] | None:
        """Return the options that wrap `value`, or None if this class can't wrap it.

        `value` is a Python object that a config gives instead of a name, such as a function.
        """
        return None

    def supports_language(self, language: str) -> bool:
        """Return whether `languages` includes the code `language`, or its primary subtag."""
        return not self.languages or bool({language, language.split("-")[0]} & self.languages)

    def to_config(self) -> dict[str, Any]:
        """Return the config that builds this component, with every default included."""
        return {"name": self.name, **self.model_dump(mode="json")}

    def fingerprint(self) -> str:
        """Return a hash of all that this component's results depend on.

        Extend it if that is more than the options, such as the weights behind a hub name.
        """
        options = _hash_options(self, self.model_dump(mode="json"))
        return compute_digest(self.kind, self.name, self.revision, options)


def _hash_options(model: BaseModel, dumped: dict[str, Any]) -> dict[str, Any]:
    """Return `dumped` without the `Operational` options, and with `_hash_contents` applied."""
    fields = type(model).model_fields
    return {
        key: _hash_contents(getattr(model, key, None), dumped_value)
        for key, dumped_value in dumped.items()
        if key not in fields or Operational not in fields[key].metadata
    }


def _hash_contents(value: Any, dumped: Any) -> Any:
    """Return `dumped`, the JSON form of `value`, with each path and component as its hash."""
    if isinstance(value, Path | _LocalModelName):
        return content_hash(Path(value)) if Path(value).exists() else dumped
    if isinstance(value, Component):
        return value.fingerprint()
    if isinstance(value, BaseModel) and isinstance(dumped, dict):
        return _hash_options(value, dumped)
    if isinstance(value, Mapping) and isinstance(dumped, dict):
        return dict(zip(dumped, map(_hash_contents, value.values(), dumped.values()), strict=True))
    if isinstance(value, set | frozenset) and isinstance(dumped, list):
        return sorted(map(_hash_contents, value, dumped), key=str)
    if isinstance(value, list | tuple) and isinstance(dumped, list):
        return list(map(_hash_contents, value, dumped))
    return dumped
