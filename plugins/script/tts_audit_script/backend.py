"""The `script` backend's options."""

import shutil
import sys
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from tts_audit import (
    Accepts,
    Backend,
    Hertz,
    InputError,
    InputPath,
    LossModel,
    Operational,
    Synthesizer,
    compute_digest,
    content_hash,
)
from tts_audit_script.definition import Definition, read_definition
from tts_audit_script.models import ScriptLossModel, ScriptSynthesizer
from tts_audit_script.process import WorkerSettings


def _resolve_interpreter(name: str, info: ValidationInfo) -> str:
    """Return the absolute path of the interpreter `name`: a file, an environment or a command."""
    try:
        path = TypeAdapter(InputPath).validate_python(name, context=info.context)
    except ValidationError:
        if Path(name).name != name or not (command := shutil.which(name)):
            raise
        path = Path(command).absolute()
    candidates = (path, path / "bin/python", path / "Scripts/python.exe", path / "python.exe")
    if not (executable := next(filter(None, map(shutil.which, candidates)), None)):
        raise ValueError(f"{path} is not an interpreter; give one such as .venv/bin/python")
    return str(executable)


class Script(Backend):
    """Any model, through a Python file that runs under the model's own interpreter."""

    name = "script"

    path: InputPath
    """The file that defines `load_model`, and `synthesize`, `compute_loss` or both."""
    python: Annotated[
        Annotated[str, BeforeValidator(str), AfterValidator(_resolve_interpreter)] | None,
        Operational,
    ] = None
    """The interpreter that runs the file, or its environment. By default, tts-audit's own."""
    checkpoint: InputPath | None = None
    """The file or directory that `load_model` gets. Without it, `load_model` gets None."""
    sampling_rate: Hertz | None = Field(None, gt=0, le=384_000)
    """The rate to which audio is resampled for the script. By default, each clip's own."""
    batch_size: Annotated[PositiveInt, Operational] = 16
    """The maximum number of items in a call of `synthesize_batch` or `compute_loss_batch`."""
    timeout: Annotated[float, Operational] = Field(600, gt=0, le=86_400)
    """The seconds that one call may take. `load_model` gets six times as long."""
    model_version: str | None = None
    """Identifies what the script loads beside `checkpoint`. Change it when that changes."""

    @model_validator(mode="after")
    def _validate_script(self) -> Self:
        _ = self.definition
        return self

    @cached_property
    def definition(self) -> Definition:
        """The script as it was at validation. That source is hashed and run, even if edited."""
        return read_definition(self.path)

    @property
    def accepts(self) -> Accepts:
        function = self.definition.synthesize
        return "reference" if function and "reference_samples" in function.inputs else "text"

    @property
    def can_synthesize(self) -> bool:
        return self.definition.synthesize is not None

    @property
    def can_compute_losses(self) -> bool:
        return self.definition.compute_loss is not None

    @property
    def loss_family(self) -> str:
        return compute_digest(self.definition.code_hash, self.sampling_rate)

    @property
    def has_unhashed_weights(self) -> bool:
        return self.checkpoint is None

    @property
    def batch_rows(self) -> int:
        return max(super().batch_rows, self.batch_size)

    def fingerprint(self) -> str:
        weights = self.checkpoint and content_hash(self.checkpoint)
        return compute_digest(
            self.name, self.revision, self.loss_family, weights, self.model_version
        )

    def load(self) -> Synthesizer:
        if not (function := self.definition.synthesize):
            raise InputError(f"{self.path} has no `synthesize`. Define it.", "no_speech")
        return ScriptSynthesizer(
            function, self._get_settings(), self.batch_size, self.sampling_rate
        )

    def load_loss_model(self) -> LossModel:
        if not (function := self.definition.compute_loss):
            raise InputError(f"{self.path} has no `compute_loss`. Define it.", "no_loss")
        return ScriptLossModel(function, self._get_settings(), self.batch_size, self.sampling_rate)

    def _get_settings(self) -> WorkerSettings:
        interpreter = self.python or sys.executable
        source = self.definition.source
        return WorkerSettings(interpreter, self.path, source, self.checkpoint, self.timeout)
