"""The monitor, which holds the logic of both callbacks and which a plain loop can call."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch

from tts_audit import Arrays, InputError, derive_seed, evaluate_losses, record_selection
from tts_audit_monitor.clip_losses import (
    Clips,
    LossFunction,
    compute_clip_losses,
    count_nonfinite,
    decode_losses,
    encode_losses,
)
from tts_audit_monitor.evaluation import Evaluation, Limits
from tts_audit_monitor.isolation import isolate_evaluation

logger = logging.getLogger("tts_audit_monitor")

MIN_GROUP_SIZE = 2
GroupLosses = dict[str, list[Arrays]]
"""The loss of each clip, under the keys `member` and `nonmember`."""


class LeakageMonitor:
    """Runs the loss attack on a model in training, and tracks the last checkpoint under a limit.

    `members` are clips that are trained on, and `nonmembers` are held out. `compute_losses` takes
    the model and a list of at most `batch_size` clips, and returns a loss for each. `directory`
    holds the checkpoints. The limits `max_tpr` (at `at_fpr`) and `max_auc` apply to the point
    estimates. The speakers, the durations and `randomized` are as in `evaluate_losses`. With
    `distributed`, every rank must make the same calls, and all get the figures of rank 0.
    """

    def __init__(
        self,
        members: Clips,
        nonmembers: Clips,
        compute_losses: LossFunction,
        directory: str | Path,
        *,
        max_tpr: float | None = None,
        at_fpr: float = 0.01,
        max_auc: float | None = None,
        member_speakers: Sequence[object] | None = None,
        nonmember_speakers: Sequence[object] | None = None,
        member_durations: Sequence[float] | None = None,
        nonmember_durations: Sequence[float] | None = None,
        randomized: bool = False,
        batch_size: int = 8,
        seed: int = 0,
        distributed: bool = False,
    ) -> None:
        self.limits = Limits(max_tpr, at_fpr, max_auc)
        self.directory = Path(directory)
        self.history: list[Evaluation] = []
        self._groups = {"member": members, "nonmember": nonmembers}
        self._columns: dict[str, Any] = {
            "member_speakers": member_speakers,
            "nonmember_speakers": nonmember_speakers,
            "member_durations": member_durations,
            "nonmember_durations": nonmember_durations,
        }
        self._compute_losses = compute_losses
        self._is_randomized = randomized
        self._batch_size = batch_size
        self._seed = seed
        self._is_distributed = distributed
        self._base_losses: GroupLosses | None = None
        self._evaluation_count = 0
        self._validate_inputs()

    @property
    def has_base_losses(self) -> bool:
        return self._base_losses is not None

    @property
    def should_stop(self) -> bool:
        """Whether an evaluation has exceeded a limit."""
        return any(evaluation.status == "over_limit" for evaluation in self.history)

    @property
    def last_under_limit(self) -> Evaluation | None:
        """The last valid evaluation before the first excess that has a recorded checkpoint."""
        return next(reversed(self._list_candidates()), None)

    @property
    def checkpoint(self) -> Path | None:
        """The last checkpoint under the limit, before the first excess, that is still on disk."""
        paths = [Path(str(evaluation.checkpoint)) for evaluation in self._list_candidates()]
        return next(filter(Path.exists, reversed(paths)), None)

    def measure_base(self, model: torch.nn.Module) -> None:
        """Compute the base losses. `model` must have the weights from before the first step."""
        with isolate_evaluation(model):
            losses = self._compute_group_losses(model)
        if nonfinite_count := sum(map(count_nonfinite, losses.values())):
            raise InputError(
                f"The base model's loss is not finite for {nonfinite_count} of the monitor's "
                "clips. Correct the loss, or remove the clips that have no target frames.",
                "invalid_losses",
            )
        self._base_losses = losses

    def start_training(self, model: torch.nn.Module, step: int = 0) -> None:
        """Prepare to train `model` from `step`. To resume, call `load_state_dict` first."""
        if step == 0:
            self.history = []
            if not self.has_base_losses:
                self.measure_base(model)
        elif not self.has_base_losses:
            raise InputError(
                f"Training resumes at step {step} from a checkpoint without the monitor's state, "
                "so the base losses are unknown. Before resuming, call `measure_base` with the "
                "model that the fine-tune started from.",
                "no_base_losses",
            )
        self.history = [evaluation for evaluation in self.history if evaluation.step <= step]

    def evaluate(self, model: torch.nn.Module, step: int) -> Evaluation:
        """Return the leakage of `model` after `step` steps. A repeated `step` is not recomputed."""
        if self.history and self.history[-1].step == step:
            return self.history[-1]
        if self._base_losses is None:
            raise InputError(
                "The monitor has no base losses. Call `start_training` before the first step.",
                "no_base_losses",
            )
        with isolate_evaluation(model):
            losses = self._compute_group_losses(model)
            evaluation = self._score_losses(losses, self._base_losses, step)
        self.history.append(evaluation)
        self._evaluation_count += 1
        if self._is_main_process:
            record_selection(self.directory, self._evaluation_count)
            if evaluation.issues:
                messages = " ".join(evaluation.issues.values())
                logger.warning("The leakage evaluation at step %d is invalid. %s", step, messages)
        return evaluation

    def record_checkpoint(self, step: int, path: str | Path) -> None:
        """Record that the weights that were evaluated at `step` are saved at `path`."""
        for evaluation in self.history:
            if evaluation.step == step:
                evaluation.checkpoint = str(Path(path).absolute())

    def log_summary(self) -> None:
        """Log the first excess and `checkpoint`, as a warning unless all is under the limit."""
        if not (self.limits.is_set and self._is_main_process):
            return
        sentences = []
        if excess := next((item for item in self.history if item.status == "over_limit"), None):
            sentences.append(
                f"The leakage exceeded its limit at step {excess.step}: AUC {excess.auc:.3f}, "
                f"TPR {excess.tpr:.1%} at {100 * self.limits.at_fpr:g}% FPR."
            )
        if checkpoint := self.checkpoint:
            sentences.append(f"The last checkpoint under the leakage limit is {checkpoint}.")
        else:
            sentences.append(
                "No saved checkpoint is known to be under the leakage limit. Evaluate and save "
                "more often, or lower the learning rate."
            )
        is_clean = checkpoint and all(item.status == "under_limit" for item in self.history)
        logger.log(logging.INFO if is_clean else logging.WARNING, " ".join(sentences))

    def state_dict(self) -> dict[str, Any]:
        """Return the state for resuming, as JSON values. It has no audio and no transcripts."""
        base_losses = self._base_losses or {}
        return {
            "at_fpr": self.limits.at_fpr,
            "batch_size": self._batch_size,
            "seed": self._seed,
            "evaluation_count": self._evaluation_count,
            "history": [asdict(evaluation) for evaluation in self.history],
            "base_losses": {
                group: [encode_losses(parts) for parts in losses]
                for group, losses in base_losses.items()
            },
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore `state`, and judge its history by the current limits.

        The saved `batch_size` and `seed` are kept, because they determined the base's noise.
        """
        base_losses = {
            group: [decode_losses(parts) for parts in losses]
            for group, losses in state["base_losses"].items()
        }
        self._validate_state(base_losses, state["at_fpr"])
        self._base_losses = base_losses or self._base_losses
        self._batch_size, self._seed = state["batch_size"], state["seed"]
        self._evaluation_count = max(self._evaluation_count, state["evaluation_count"])
        self.history = [Evaluation(**fields) for fields in state["history"]]
        for item in self.history:
            item.status = self.limits.get_status(item.auc, item.tpr, bool(item.issues))

    @property
    def _has_ranks(self) -> bool:
        distributed = torch.distributed
        return self._is_distributed and distributed.is_available() and distributed.is_initialized()

    @property
    def _is_main_process(self) -> bool:
        return not self._has_ranks or torch.distributed.get_rank() == 0

    def _list_candidates(self) -> list[Evaluation]:
        if not self.limits.is_set:
            return []
        before_excess = takewhile(lambda item: item.status != "over_limit", self.history)
        return [item for item in before_excess if item.status == "under_limit" and item.checkpoint]

    def _compute_group_losses(self, model: torch.nn.Module) -> GroupLosses:
        losses = {
            group: compute_clip_losses(
                self._compute_losses, model, clips, self._batch_size, derive_seed(self._seed, group)
            )
            for group, clips in self._groups.items()
        }
        if not self._has_ranks:
            return losses
        # Every rank runs the model, as sharded weights require. If their rounding differed, one
        # rank could stop while the others wait for it.
        payload = [losses]
        torch.distributed.broadcast_object_list(payload, src=0)
        return payload[0]

    def _score_losses(self, losses: GroupLosses, base_losses: GroupLosses, step: int) -> Evaluation:
        issues = {}
        nonfinite_counts = {group: count_nonfinite(losses[group]) for group in losses}
        if total := sum(nonfinite_counts.values()):
            issues["nonfinite_losses"] = f"The loss is not finite for {total} of the clips."
        if any(len(losses[group]) - nonfinite_counts[group] < MIN_GROUP_SIZE for group in losses):
            return Evaluation(step, "invalid", math.nan, math.nan, issues)

        at_fpr = self.limits.at_fpr
        result = evaluate_losses(
            losses["member"],
            losses["nonmember"],
            member_base_losses=base_losses["member"],
            nonmember_base_losses=base_losses["nonmember"],
            randomized=self._is_randomized,
            # Only the gate's estimate is read, which does not depend on its `max_tpr`.
            gate={"max_tpr": (1 + at_fpr) / 2, "at_fpr": at_fpr},
            seed=self._seed,
            **self._columns,
        )
        issues |= dict(zip(result["issues"], result["void"], strict=True))
        auc, tpr = float(result["auc"]), float(result["gate"]["tpr"])
        return Evaluation(step, self.limits.get_status(auc, tpr, bool(issues)), auc, tpr, issues)

    def _validate_inputs(self) -> None:
        problems = []
        if self._batch_size < 1:
            problems.append(f"batch_size is {self._batch_size}. Give 1 or more.")
        for group, clips in self._groups.items():
            is_indexable = hasattr(clips, "__len__") and hasattr(clips, "__getitem__")
            if not is_indexable or isinstance(clips, str | Mapping) or len(clips) < MIN_GROUP_SIZE:
                problems.append(
                    f"{group}s must be a list or a map-style dataset of {MIN_GROUP_SIZE} or more "
                    "clips."
                )
                continue
            for column in ("speakers", "durations"):
                values = self._columns[f"{group}_{column}"]
                is_given = any(self._columns[f"{key}_{column}"] is not None for key in self._groups)
                if is_given and (values is None or len(values) != len(clips)):
                    problems.append(
                        f"{group}_{column} needs one item for each of the {len(clips)} {group}s."
                    )
        if problems:
            raise InputError(problems, "invalid_clips")

    def _validate_state(self, base_losses: GroupLosses, at_fpr: float) -> None:
        problems = [
            f"The checkpoint was monitored on {len(losses)} {group}s, and there are now "
            f"{len(self._groups[group])}. Resume with the same clips, in the same order."
            for group, losses in base_losses.items()
            if len(losses) != len(self._groups[group])
        ]
        if at_fpr != self.limits.at_fpr:
            problems.append(f"The checkpoint was monitored with at_fpr={at_fpr}. Resume with that.")
        if problems:
            raise InputError(problems, "state_mismatch")
