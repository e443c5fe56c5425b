"""Computes the loss of each clip with the collator and the loss of a Hugging Face Trainer."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from transformers import Trainer

from tts_audit.runtime import preserve_random_state
from tts_audit_monitor.clip_losses import LossFunction
from tts_audit_monitor.speecht5_losses import SpeechT5Outputs, find_speecht5

IGNORE_INDEX = -100
Method = Literal["shifted_logits", "aligned_logits", "speecht5", "single_clips"]
LABEL_SHIFTS: dict[Method, int] = {"shifted_logits": 1, "aligned_logits": 0}
"""The number of positions by which a label follows the logits that predict it."""
LOSS_TOLERANCE = 1e-4
"""The relative error between a model's loss and its recomputation from the same outputs."""
PADDING_TOLERANCE = 1e-2
"""The relative change of a clip's loss with its batch, which allows for bfloat16."""


class TrainerLosses:
    """The `LossFunction` for rows of the datasets of `trainer`.

    `compute_losses`, if given, takes the model and a collated batch on its device.
    """

    def __init__(self, trainer: Trainer, compute_losses: LossFunction | None) -> None:
        self.method: Method | None = None
        """Selected on the first batch, unless there is a `compute_losses`."""
        self._trainer = trainer
        self._compute_losses = compute_losses

    def __call__(self, model: torch.nn.Module, rows: list[Any]) -> Iterable[Any]:
        with self._trainer.compute_loss_context_manager():
            if self._compute_losses:
                return self._compute_losses(model, self._collate(rows))
            if self.method is None:
                # The selection must not consume the noise that later evaluations give this batch.
                with preserve_random_state():
                    self.method = self._select_method(model, rows)
            if self.method == "single_clips":
                return self._compute_single_losses(model, rows)
            if self.method == "speecht5":
                outputs = self._run_speecht5(model, rows)
                return [outputs.compute_loss(slice(index, index + 1)) for index in range(len(rows))]
            _, logits, labels = self._run_model(model, rows)
            return compute_token_losses(logits, labels, LABEL_SHIFTS[self.method])

    def _select_method(self, model: torch.nn.Module, rows: list[Any]) -> Method:
        """Return a batched method if it reproduces the trainer's loss on `rows`."""
        loss, logits, labels = self._run_model(model, rows)
        if find_speecht5(model) is not None and labels is not None:
            outputs = self._run_speecht5(model, rows)
            ratio = outputs.compute_loss(slice(None)) / outputs.trainer_loss
            return "speecht5" if abs(ratio - 1) < LOSS_TOLERANCE else "single_clips"
        if not _are_token_logits(logits, labels):
            return "single_clips"
        single_losses = torch.stack(self._compute_single_losses(model, rows))
        errors = {}
        for method, shift in LABEL_SHIFTS.items():
            token_losses = compute_token_losses(logits, labels, shift)
            clip_losses = torch.stack([losses.mean() for losses in token_losses])
            error = (torch.cat(token_losses).mean() / loss - 1).abs().item()
            ignores_padding = torch.allclose(clip_losses, single_losses, PADDING_TOLERANCE)
            if error < LOSS_TOLERANCE and ignores_padding:
                errors[method] = error
        return min(errors, key=errors.__getitem__) if errors else "single_clips"

    def _compute_single_losses(self, model: torch.nn.Module, rows: list[Any]) -> list[Tensor]:
        compute_loss: Callable[..., Any] = self._trainer.compute_loss
        return [compute_loss(model, self._collate([row])).float().mean() for row in rows]

    def _run_model(self, model: torch.nn.Module, rows: list[Any]) -> tuple[Tensor, Any, Any]:
        """Return the trainer's loss on `rows`, and the logits and the labels or None for each."""
        batch = self._collate(rows)
        labels = batch.get("labels")
        loss, outputs = self._trainer.compute_loss(model, batch, return_outputs=True)
        logits = outputs.get("logits") if isinstance(outputs, Mapping) else None
        return loss.float().mean(), logits, labels

    def _run_speecht5(self, model: torch.nn.Module, rows: list[Any]) -> SpeechT5Outputs:
        compute_loss = partial(self._trainer.compute_loss, model)
        return SpeechT5Outputs(find_speecht5(model), compute_loss, self._collate(rows))

    def _collate(self, rows: list[Any]) -> dict[str, Any]:
        # The trainer's dataloaders would shard the clips between ranks, reorder them or drop some.
        collate = self._trainer._get_collator_with_removed_columns(self._trainer.data_collator)
        return self._trainer._prepare_inputs(collate(rows))


def compute_token_losses(logits: Tensor, labels: Tensor, shift: int) -> list[Tensor]:
    """Return for each clip the cross-entropy of each token that has a label."""
    losses = []
    for clip_logits, clip_labels in zip(logits, labels[:, shift:].to(logits.device), strict=True):
        token_losses = torch.nn.functional.cross_entropy(
            clip_logits[: len(clip_labels)].float(), clip_labels, reduction="none"
        )
        losses.append(token_losses[clip_labels != IGNORE_INDEX])
    return losses


def _are_token_logits(logits: Any, labels: Any) -> bool:
    """Return whether `logits` has a distribution over the vocabulary for each of `labels`."""
    if not (isinstance(logits, Tensor) and isinstance(labels, Tensor)):
        return False
    if labels.dtype != torch.long or logits.ndim != 3 or logits.shape[:2] != labels.shape:
        return False
    is_in_vocabulary = (labels >= 0) & (labels < logits.shape[2])
    return bool((is_in_vocabulary | (labels == IGNORE_INDEX)).all())
