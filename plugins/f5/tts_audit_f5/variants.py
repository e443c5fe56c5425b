"""Detects a wrong `variant`. Any checkpoint loads into both, but the wrong one degrades speech."""

from collections.abc import Sequence
from typing import Any

import torch
from f5_tts.model import CFM, DiT
from f5_tts.model.modules import Attention
from f5_tts.model.utils import convert_char_to_pinyin, list_str_to_idx

from tts_audit import InputError, Prompt
from tts_audit_f5.files import Variant
from tts_audit_f5.prompts import resample_to_model_rate

VARIANT_OPTIONS: dict[Variant, dict[str, Any]] = {
    "F5TTS_v1_Base": {"text_mask_padding": True, "pe_attn_head": None},
    "F5TTS_Base": {"text_mask_padding": False, "pe_attn_head": 1},
}
MIN_LOSS_RATIO = 0.98
"""The check fails if another variant's loss is below this fraction of the configured variant's."""


@torch.inference_mode()
def check_variant(flow: CFM, variant: Variant, prompts: Sequence[Prompt]) -> None:
    """Raise `InputError` if another variant has a clearly lower loss than `variant` on `prompts`.

    Weights have the lowest loss in the architecture that they were trained with.
    """
    other_variants = [name for name in VARIANT_OPTIONS if name != variant]
    losses = {}
    for name in (*other_variants, variant):  # `variant` is last, so that `flow` keeps it.
        _set_variant_options(flow.transformer, **VARIANT_OPTIONS[name])
        losses[name] = sum(_compute_loss(flow, prompt) for prompt in prompts)
    best_variant = min(losses, key=lambda name: losses[name])
    if losses[best_variant] < MIN_LOSS_RATIO * losses[variant]:
        raise InputError(
            f"The F5-TTS checkpoint has a lower loss as {best_variant} than as {variant}. Set "
            f"`variant: {best_variant}`, also for `base`.",
            "wrong_variant",
        )


def _set_variant_options(dit: DiT, text_mask_padding: bool, pe_attn_head: int | None) -> None:
    dit.text_embed.mask_padding = text_mask_padding
    for module in dit.modules():
        if isinstance(module, Attention):
            module.processor.pe_attn_head = pe_attn_head


def _compute_loss(flow: CFM, prompt: Prompt) -> float:
    """Return the training loss on the second half of the reference, with fixed noise and times."""
    parameter = flow.transformer.proj_out.weight  # Supplies the device and the dtype.
    waveform = resample_to_model_rate(prompt.reference).to(parameter.device)
    mel = flow.mel_spec(waveform).mT.to(parameter)
    symbols = convert_char_to_pinyin([prompt.reference_text])
    tokens = list_str_to_idx(symbols, flow.vocab_char_map).to(parameter.device)
    noise = torch.randn(mel.shape, generator=torch.Generator().manual_seed(0)).to(parameter)
    midpoint = mel.shape[1] // 2
    masked_mel = mel.clone()
    masked_mel[:, midpoint:] = 0
    loss = 0.0
    for time in torch.tensor([[0.1], [0.5]]).to(parameter):
        velocity = flow.transformer(noise.lerp(mel, time), masked_mel, tokens, time)
        residual = (velocity - (mel - noise))[:, midpoint:]
        loss += float(residual.float().square().mean())
    return loss
