"""The white-box probe, for an attacker who has the weights."""

import pickle
import random
from functools import partial

import numpy as np
from pydantic import Field

from tts_audit import (
    Arrays,
    Audio,
    Backend,
    Gauge,
    Record,
    TrainableBackend,
    Trainee,
    WeightsProbe,
    compute_digest,
    derive_seed,
)
from tts_audit_standard.probes.passes import AveragedLossModel, average_passes


class Loss(WeightsProbe):
    """The model's training loss on each clip. It needs the weights, and generates nothing."""

    name = "loss"
    revision = 2
    needs_trainee = False

    passes: int | None = Field(None, ge=1, le=1000)
    """The number of samples of noise and masks to average: by default 8, or 2 for the built-in flow
    models. A deterministic loss is computed once."""

    def fingerprint(self) -> str:
        # `Loss.name`, not `self.name`, so that `both` reuses the same store entries.
        return compute_digest(Loss.name, self.revision, self.passes)

    def load(self, backend: Backend) -> Gauge:
        if not isinstance(backend, TrainableBackend):
            pass_count = self.passes or Trainee.loss_pass_count
            return AveragedLossModel(backend.load_loss_model(), pass_count)
        trainee = backend.load_for_training()
        trainee.freeze()
        return partial(self._compute_losses, trainee)

    def _compute_losses(self, trainee: Trainee, record: Record, audio: Audio, seed: int) -> Arrays:
        """Return each loss part of `trainee` on `record` and `audio`, averaged over the passes."""
        import torch

        from tts_audit import seed_everything

        passes: list[Arrays] = []
        with torch.no_grad():
            seed_everything(seed)
            example = trainee.example(record, audio)
            for pass_index in range(self.passes or trainee.loss_pass_count):
                seed_everything(derive_seed(seed, pass_index))
                rng_state = _get_rng_state()
                parts = trainee.loss_parts(example)
                passes.append(
                    {name: loss.float().flatten().cpu().numpy() for name, loss in parts.items()}
                )
                if _get_rng_state() == rng_state:
                    break
        return average_passes(passes)


def _get_rng_state() -> tuple:
    """Return the state of every global random number generator, in a comparable form."""
    import torch

    gpu_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    states = [state.numpy().tobytes() for state in (torch.get_rng_state(), *gpu_states)]
    return random.getstate(), pickle.dumps(np.random.get_state()), states
