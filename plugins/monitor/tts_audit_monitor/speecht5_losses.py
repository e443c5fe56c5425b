"""Splits a batch's SpeechT5 loss by clip. The model returns only the mean of the batch."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor


def find_speecht5(model: torch.nn.Module) -> Any | None:
    """Return the `SpeechT5ForTextToSpeech` in `model`, which may be a PEFT wrapper, or None."""
    modules = model.modules()
    return next((module for module in modules if hasattr(module, "speech_decoder_postnet")), None)


class SpeechT5Outputs:
    """Runs `compute_loss` on `batch`, and keeps the inputs of the criterion of `speecht5`."""

    def __init__(
        self, speecht5: Any, compute_loss: Callable[..., Any], batch: Mapping[str, Any]
    ) -> None:
        from transformers.models.speecht5.modeling_speecht5 import SpeechT5SpectrogramLoss

        postnet_outputs: list[Tensor] = []
        with speecht5.speech_decoder_postnet.register_forward_hook(
            lambda module, inputs, outputs: postnet_outputs.extend(outputs)
        ):
            self.trainer_loss, outputs = compute_loss(dict(batch), return_outputs=True)
        self._criterion = SpeechT5SpectrogramLoss(speecht5.config)
        self._attention_mask = batch.get("attention_mask")
        self._frames = [tensor.float() for tensor in (*postnet_outputs[:3], batch["labels"])]
        self._cross_attentions = getattr(outputs, "cross_attentions", None) or ()

    def compute_loss(self, clips: slice) -> Tensor:
        """Return the model's own criterion on `clips` of the batch."""
        return self._criterion(
            None if self._attention_mask is None else self._attention_mask[clips],
            *(tensor[clips] for tensor in self._frames),
            [layer[clips] for layer in self._cross_attentions],
        )
