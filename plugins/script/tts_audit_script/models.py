"""Adapts a script's functions to the core's interfaces for synthesis and for losses."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tts_audit import (
    Arrays,
    Audio,
    AuditError,
    Generation,
    Hertz,
    LossModel,
    LossRequest,
    Prompt,
    Request,
    Synthesizer,
    convert_to_audio,
    convert_to_losses,
    generate_across_requests,
    iter_batches,
)
from tts_audit_script.definition import Function
from tts_audit_script.process import WorkerProcess, WorkerSettings

Inputs = dict[str, Any]
"""The values for one item, by the name of the input."""
Output = TypeVar("Output")


class ScriptFunction:
    """Calls `function` in a worker of its own, with audio at `sampling_rate` if that is set."""

    def __init__(
        self,
        function: Function,
        settings: WorkerSettings,
        batch_size: int,
        sampling_rate: Hertz | None,
    ) -> None:
        self.function = function
        self.batch_size = batch_size if function.is_batched else 1
        self._path = settings.path
        self._sampling_rate = sampling_rate
        self._process = WorkerProcess(settings)

    def close(self) -> None:
        self._process.close()

    def _resample(self, audio: Audio) -> Audio:
        return audio.at(self._sampling_rate or audio.rate)

    def _call(self, batch: Sequence[Inputs], convert: Callable[[Any], Output]) -> list[Output]:
        """Return the script's output for each item of `batch`, after `convert`."""
        function = self.function
        columns = {name: [item[name] for item in batch] for name in function.inputs}
        values = columns if function.is_batched else batch[0]
        args = [values[name] for name in function.positional_inputs]
        kwargs = {parameter: values[name] for parameter, name in function.keyword_inputs.items()}
        transcripts = [item.get(key, "") for item in batch for key in ("text", "reference_text")]
        output = self._process.call(function.name, batch[0]["seed"], args, kwargs, transcripts)
        try:
            outputs = _split_batch(output, len(batch)) if function.is_batched else [output]
            return [convert(item) for item in outputs]
        except (TypeError, ValueError) as error:
            raise AuditError(
                f"The return value of {function.name} {error}. Finished work is kept.\n"
                f'  File "{self._path}", line {function.line_number}, in {function.name}',
                code="invalid_return_value",
            ) from None


class ScriptSynthesizer(ScriptFunction, Synthesizer):
    def speak(self, prompt: Prompt, seeds: Sequence[int]) -> list[Generation]:
        return list(self._generate(self._build_inputs(prompt, seeds)))

    def speak_many(self, requests: Sequence[Request]) -> Iterator[Sequence[Generation]]:
        return generate_across_requests(requests, self._build_inputs, self._generate)

    def _build_inputs(self, prompt: Prompt, seeds: Sequence[int]) -> list[Inputs]:
        reference = self._resample(prompt.reference)
        inputs = {
            "text": prompt.text,
            "reference_samples": reference.samples,
            "reference_sampling_rate": reference.rate,
            "reference_text": prompt.reference_text,
            "language": prompt.language,
        }
        return [inputs | {"seed": seed} for seed in seeds]

    def _generate(self, items: list[Inputs]) -> Iterator[Generation]:
        for batch in iter_batches(items, lambda batch: len(batch) <= self.batch_size):
            yield from self._call(batch, convert_to_audio)


class ScriptLossModel(ScriptFunction, LossModel):
    def compute_losses(self, requests: Sequence[LossRequest]) -> list[Arrays]:
        batch = []
        for record, original, seed in requests:
            audio = self._resample(original)
            batch.append(
                {
                    "text": record.text,
                    "samples": audio.samples,
                    "sampling_rate": audio.rate,
                    "seed": seed,
                    "language": record.language,
                }
            )
        return self._call(batch, convert_to_losses)


def _split_batch(output: Any, item_count: int) -> list:
    is_sequence = isinstance(output, list) or (isinstance(output, np.ndarray) and output.ndim > 0)
    if not is_sequence or len(output) != item_count:
        raise ValueError(f"is not a list with one result for each of the {item_count} inputs")
    return list(output)
