"""The contracts of serving and training defenses."""

import io
import json
import pickle
from collections.abc import Iterator

import numpy as np

from tts_audit.api.defense import Defense, ServingDefense, TrainingDefense
from tts_audit.testing.fixtures import WAVEFORM_DESCRIPTION, ContractContext, is_waveform


def check_defense_contract(defense: Defense, context: ContractContext) -> Iterator[str]:
    if isinstance(defense, ServingDefense):
        yield from _check_serving_defense(defense, context)
    elif isinstance(defense, TrainingDefense):
        yield from _check_training_defense(defense, context)
    else:
        yield "it must subclass `ServingDefense` or `TrainingDefense`, or it is never applied"


def _check_serving_defense(defense: ServingDefense, context: ContractContext) -> Iterator[str]:
    for prompt, original in zip(context.build_prompts(), context.build_prompts(), strict=True):
        altered = defense.alter(prompt, np.random.default_rng(0))
        if not context.is_close(prompt, original):
            yield "`alter` must return a new prompt, and not write into the reference"
        if not is_waveform(altered.reference):
            yield f"the altered reference must be {WAVEFORM_DESCRIPTION}"
        elif not context.is_close(altered, defense.alter(original, np.random.default_rng(0))):
            yield "`rng` alone must decide the alteration, so that a resumed run repeats it"


def _check_training_defense(defense: TrainingDefense, context: ContractContext) -> Iterator[str]:
    import torch

    from tts_audit.testing.toy import create_toy_training

    uninterrupted = create_toy_training(defense, context)
    resumed = create_toy_training(defense, context)
    if len({len(uninterrupted.sample(epoch)) for epoch in range(4)}) > 1:
        yield "`sample` must give as many steps in every epoch"
        return
    initial_parameters = [parameter.clone() for parameter in uninterrupted.parameters]
    saved = io.BytesIO()
    for step in uninterrupted.run():
        if step == 1:
            torch.save(uninterrupted.state_dict(), saved)
    if not all(parameter.isfinite().all() for parameter in uninterrupted.parameters):
        yield "the weights must stay finite"
    if all(map(torch.equal, initial_parameters, uninterrupted.parameters)):
        yield "the model must still be trained"
        return
    facts = [get_facts() for get_facts in uninterrupted.facts]
    try:
        json.dumps(facts, allow_nan=False)
    except (TypeError, ValueError):
        yield "`facts` must give finite, plain values that JSON can hold"
    try:
        state = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
    except pickle.UnpicklingError:
        yield "what is in `states` must save only tensors and plain values"
        return
    resumed.load_state_dict(state)
    list(resumed.run())
    resumed_facts = [get_facts() for get_facts in resumed.facts]
    if resumed.steps_done != uninterrupted.steps_done or resumed_facts != facts:
        yield "a resumed run must end with the same steps and facts; put what changes in `states`"
