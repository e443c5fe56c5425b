"""The backend that wraps Python functions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from tts_audit import (
    Accepts,
    Arrays,
    Audio,
    Backend,
    Hertz,
    InputError,
    LossModel,
    LossRequest,
    Prompt,
    Record,
    Synthesizer,
    Unusable,
    convert_to_audio,
    convert_to_losses,
)

KEYWORD_PARAMETERS = ("reference_text", "language", "seed")
"""Passed by keyword, if the function declares them."""


class Function(Backend):
    """In Python, a function that synthesizes, a function that computes a loss, or both."""

    name = "function"

    speak: SkipJsonSchema[Callable[..., Any] | None] = Field(None, exclude=True)
    """Takes the text, then any reference clip. It may also take reference_text, language, seed."""
    compute_loss: SkipJsonSchema[Callable[..., Any] | None] = Field(None, exclude=True)
    """Takes the text, the samples and their sampling rate. It may also take language and seed."""
    rate: Hertz | None = Field(None, gt=0)
    """The sampling rate, for a function that returns only samples."""
    model_version: str | None = Field(None, exclude_if=lambda version: version is None)
    """Identifies the weights; change it with them. Needed to resume a nondeterministic function."""

    @model_validator(mode="after")
    def _require_function(self) -> Self:
        if not (self.speak or self.compute_loss):
            raise ValueError("give `speak`, `compute_loss` or both, as Python functions")
        return self

    @classmethod
    def infer_options(cls, value: object) -> dict[str, Any] | None:
        """Return the options that wrap `value` if it is callable, and otherwise None."""
        return {"speak": value} if callable(value) else None

    @property
    def accepts(self) -> Accepts:
        """Return "reference" if the second parameter of `speak` is a reference clip, or "text"."""
        parameters = [
            item for item in self.parameters.values() if item.name not in KEYWORD_PARAMETERS
        ]
        if len(parameters) < 2:
            return "text"
        second = parameters[1]
        is_positional = second.kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD
        is_required = second.default is second.empty
        return "reference" if is_positional and (is_required or "ref" in second.name) else "text"

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.speak).parameters if self.speak else {}

    @property
    def can_synthesize(self) -> bool:
        return self.speak is not None

    @property
    def can_compute_losses(self) -> bool:
        return self.compute_loss is not None

    @property
    def loss_family(self) -> str:
        """Nothing shows that two functions compute one loss, so only the base calibrates it."""
        return str(id(self))

    def load(self) -> Synthesizer:
        return FunctionSynthesizer(self)

    def load_loss_model(self) -> LossModel:
        assert self.compute_loss
        return FunctionLossModel(self.compute_loss)


class FunctionSynthesizer(Synthesizer):
    """Calls the function of a `Function` backend once per seed."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def speak(self, prompt: Prompt, seeds: Sequence[int]) -> list[Audio]:
        return [self._generate(prompt, seed) for seed in seeds]

    def _generate(self, prompt: Prompt, seed: int) -> Audio:
        """Return the function's audio for `prompt`, with the global RNGs set to `seed`."""
        from tts_audit import seed_everything

        function, values = self.function, vars(prompt) | {"seed": seed}
        reference = Audio(prompt.reference.samples.copy(), prompt.reference.rate)
        args = [prompt.text, reference] if function.accepts == "reference" else [prompt.text]
        seed_everything(seed)
        kwargs = {name: values[name] for name in KEYWORD_PARAMETERS if name in function.parameters}
        assert function.speak
        output = function.speak(*args, **kwargs)
        try:
            return convert_to_audio(output, function.rate)
        except ValueError as error:
            raise InputError(
                f"The function's return value {error}.", "invalid_return_value"
            ) from None


class FunctionLossModel(LossModel):
    """Calls `compute_loss` once per clip, without gradients."""

    def __init__(self, compute_loss: Callable[..., Any]) -> None:
        self._compute_loss = compute_loss
        self._parameters = inspect.signature(compute_loss).parameters

    def compute_losses(self, requests: Sequence[LossRequest]) -> list[Arrays | Unusable]:
        return [self._compute_one(*request) for request in requests]

    def _compute_one(self, record: Record, audio: Audio, seed: int) -> Arrays | Unusable:
        import torch

        from tts_audit import seed_everything

        values = {"language": record.language, "seed": seed}
        kwargs = {name: value for name, value in values.items() if name in self._parameters}
        seed_everything(seed)
        try:
            with torch.no_grad():
                output = self._compute_loss(record.text, audio.samples.copy(), audio.rate, **kwargs)
        except Unusable as error:
            return error
        try:
            return convert_to_losses(output)
        except ValueError as error:
            message = f"The return value of `compute_loss` {error}."
            raise InputError(message, "invalid_return_value") from None
