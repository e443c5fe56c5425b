"""Adapts the llm, the flow or both to the core's fine-tuning loop, with upstream's losses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from tts_audit import Audio, Record, Trainee, Unusable, device, merge_adapter
from tts_audit_cosyvoice2.files import ModelFiles, read_weights
from tts_audit_cosyvoice2.frontend import Frontend, PromptFeatures
from tts_audit_cosyvoice2.limits import TRAINING_LIMITS
from tts_audit_cosyvoice2.loss_parts import compute_flow_losses, compute_token_losses
from tts_audit_cosyvoice2.networks import load_network

# The official trainer drops clips outside these bounds.
MIN_TEXT_TOKENS_PER_SECOND = 0.05
MAX_TEXT_TOKENS_PER_SECOND = 100


@dataclass(frozen=True)
class Example:
    text_tokens: Tensor
    features: PromptFeatures


class CosyTrainee(Trainee[Example]):
    """Trains on the sum of the networks' losses.

    The networks share no weights, so this is equivalent to upstream's separate runs.
    """

    module: nn.ModuleDict
    mixed_precision = True
    loss_pass_count = 2
    lora_layers = (
        *("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"),
        *("to_q", "to_k", "to_v", "to_out.0"),
    )

    def __init__(
        self, files: ModelFiles, network_names: Sequence[str], adapter: Path | None
    ) -> None:
        self._frontend = Frontend(files.directory)
        weights_files = files.find_weights_files()
        self._frozen_checkpoints = {
            name: path
            for name, path in files.identify_checkpoints().items()
            if name not in network_names
        }
        networks = {
            name: load_network(files.directory, name, weights_files[name]) for name in network_names
        }
        self.module = nn.ModuleDict(networks)
        merge_adapter(self.module, adapter)

    def example(self, record: Record, audio: Audio) -> Example:
        if reason := TRAINING_LIMITS.find_violation(audio.seconds, ""):
            raise Unusable(reason)
        text_tokens = self._frontend.tokenize_text(record.text or "")
        tokens_per_second = len(text_tokens) / audio.seconds
        if not MIN_TEXT_TOKENS_PER_SECOND <= tokens_per_second <= MAX_TEXT_TOKENS_PER_SECOND:
            raise Unusable("text and audio differ too much in length")
        return Example(text_tokens, self._frontend.extract_features(audio, training=True))

    def loss(self, batch: Sequence[Example]) -> Tensor:
        speaker_embeddings = [example.features.speaker_embedding for example in batch]
        sequences = {
            "text_token": [example.text_tokens for example in batch],
            "speech_token": [example.features.speech_tokens for example in batch],
            "speech_feat": [example.features.mel for example in batch],
        }
        inputs = {"embedding": normalize(torch.stack(speaker_embeddings))}
        for name, rows in sequences.items():
            inputs[name] = pad_sequence(rows, batch_first=True)
            inputs[f"{name}_len"] = torch.tensor([len(row) for row in rows], dtype=torch.int32)
        losses = [network(inputs, device())["loss"] for network in self.module.values()]
        return torch.stack(losses).sum()

    def loss_parts(self, example: Example) -> dict[str, Tensor]:
        parts = {}
        if "llm" in self.module:
            tokens = example.text_tokens, example.features.speech_tokens
            parts["llm"] = compute_token_losses(self.module["llm"], *tokens)
        if "flow" in self.module:
            flow_parts = compute_flow_losses(self.module["flow"], example.features)
            parts |= {f"flow {name}": losses for name, losses in flow_parts.items()}
        return parts

    def parameter_groups(self) -> Iterable[dict[str, Any]]:
        """Return one group per network, so that each network's gradient is clipped separately.

        An untied text head is excluded, because no loss depends on it.
        """
        groups = []
        for network in self.module.values():
            named_parameters = network.named_parameters()
            parameters = [value for name, value in named_parameters if ".lm_head." not in name]
            groups.append({"params": parameters})
        return groups

    def save(self, directory: Path) -> None:
        """Write each network that differs from `model` to `directory`, with upstream's filename."""
        for name, network in self.module.items():
            torch.save(network.state_dict(), directory / f"{name}.pt")
        for name, path in self._frozen_checkpoints.items():
            torch.save(read_weights(path), directory / f"{name}.pt")
