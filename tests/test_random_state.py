"""`run` and `check` leave the caller's global random generators as they were."""

import random
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import tts_audit
import tts_audit.audit
from tts_audit.runtime.random_state import preserve_random_state


def sample_generators():
    on_device = torch.rand(1, device=tts_audit.device()).item()
    return random.random(), np.random.normal(), torch.rand(1).item(), on_device


def seed_generators():
    random.seed(1)
    np.random.seed(2)
    torch.manual_seed(3)


@pytest.mark.parametrize("case", ["run", "failed run", "check"])
def test_audit_restores_global_generators(case, write_clips, tmp_path, monkeypatch):
    def synthesize(text, reference):
        if case == "failed run":
            raise tts_audit.AuditError("out of credit")
        return reference

    load_groups = tts_audit.audit.load_groups

    def load_groups_and_seed(*arguments, **options):  # As a plugin's corpus reader may.
        tts_audit.seed_everything(0)
        return load_groups(*arguments, **options)

    monkeypatch.setattr("tts_audit.audit.load_groups", load_groups_and_seed)
    data = {"members": write_clips("members", [0], range(2))[0]}
    data["nonmembers"] = write_clips("nonmembers", [0], range(2, 4))[0]
    attack = {"extractor": "mel", "scorer": "mean", "repeats": 1}
    config = {"output": tmp_path / "out", "target": synthesize, "data": data, "attacks": [attack]}
    seed_generators()
    expected = sample_generators()
    seed_generators()
    with pytest.raises(tts_audit.AuditError) if case == "failed run" else nullcontext():
        (tts_audit.check if case == "check" else tts_audit.run)(config)
    assert sample_generators() == expected


def test_torch_is_nondeterministic_if_first_imported_by_audit(monkeypatch):
    samples = set()
    for _ in range(2):
        monkeypatch.delitem(sys.modules, "torch")
        with preserve_random_state():
            monkeypatch.undo()
            torch.manual_seed(0)
        samples.add(tuple(torch.rand(4).tolist()))
    assert len(samples) == 2
