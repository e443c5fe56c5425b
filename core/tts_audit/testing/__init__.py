"""Contract tests for plugins: they verify the behavior that the core requires of a component."""

import json
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tts_audit.api.component import Component
from tts_audit.api.records import Record
from tts_audit.testing import attacks, backends, defenses, executors, inputs, probes
from tts_audit.testing.fixtures import ContractContext, sample_records

__all__ = ["check_contract", "sample_records"]

CONTRACT_CHECKS: dict[str, Callable[[Any, ContractContext], Iterator[str]]] = {
    "backend": backends.check_backend_contract,
    "probe": probes.check_probe_contract,
    "query": attacks.check_query_contract,
    "extractor": attacks.check_extractor_contract,
    "aligner": attacks.check_aligner_contract,
    "scorer": attacks.check_scorer_contract,
    "defense": defenses.check_defense_contract,
    "corpus": inputs.check_corpus_contract,
    "transcriber": inputs.check_transcriber_contract,
    "segmenter": inputs.check_segmenter_contract,
    "executor": executors.check_executor_contract,
}
"""By component kind: a function that yields a message for each contract violation."""


def check_contract(
    component: Component,
    records: Sequence[Record] | None = None,
    *,
    tolerance: float = 1e-3,
    deterministic: bool = False,
) -> None:
    """Check the contract of `component`, and raise `AssertionError` with every violation.

    `records` are two or more clips with transcripts, for a component that needs real speech or
    another language. `tolerance` is the relative error allowed between results that should be
    equal. `deterministic` is for a backend that samples nothing, so that all seeds give the same
    output.
    """
    __tracebackhide__ = True
    context = ContractContext(
        sample_records() if records is None else records, tolerance, deterministic
    )
    violations = [
        *_check_component_contract(component),
        *CONTRACT_CHECKS[component.kind](component, context),
    ]
    if violations:
        heading = f"The {component.kind} {component.name!r} breaks its contract:"
        raise AssertionError("\n- ".join([heading, *dict.fromkeys(violations)]))


def _check_component_contract(component: Component) -> Iterator[str]:
    cls = type(component)
    if not cls.__doc__:
        yield "the class needs a docstring, which `tts-audit plugins` shows"
    for option, field in cls.model_fields.items():
        if not field.description:
            yield f"the option `{option}` needs a docstring below it"
    json.dumps(component.to_config(), allow_nan=False)
    if component.fingerprint() != component.fingerprint():
        yield "the fingerprint must be the same each time, or no work is ever reused"
    try:
        copy = pickle.loads(pickle.dumps(component))
    except (pickle.PicklingError, AttributeError, TypeError):
        yield "it must survive pickling, to reach a worker; define the class at a module's top"
    else:
        if copy.to_config() != component.to_config():
            yield "it must come out of a pickle with the same options"
