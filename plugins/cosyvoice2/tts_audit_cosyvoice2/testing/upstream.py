"""Upstream's own loader, frontend and inference: the expected values of the parity tests."""

import inspect
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torchaudio
from hyperpyyaml import load_hyperpyyaml

from tts_audit import Prompt
from tts_audit_cosyvoice2.files import (
    CONFIG_FILE,
    NETWORK_NAMES,
    QWEN_DIRECTORY,
    SPEAKER_ENCODER_FILE,
    SPEECH_TOKENIZER_FILE,
)
from tts_audit_cosyvoice2.source import CosyVoiceSource


class UpstreamModel:
    """Upstream with two fixes for transformers 5: float32 weights and a full attention mask."""

    def __init__(self, directory: Path, checkpoint_directory: Path | None = None) -> None:
        # Block the import of wetext, which accesses the network.
        sys.modules.setdefault("wetext", None)  # type: ignore[arg-type]
        with CosyVoiceSource.locate().import_context():
            from cosyvoice.cli.frontend import CosyVoiceFrontEnd
            from cosyvoice.cli.model import CosyVoice2Model

            config_text = (directory / CONFIG_FILE).read_text()
            self.config_objects = load_hyperpyyaml(
                config_text, {"qwen_pretrain_path": str(directory / QWEN_DIRECTORY)}
            )
            self.frontend = CosyVoiceFrontEnd(
                self.config_objects["get_tokenizer"],
                self.config_objects["feat_extractor"],
                str(directory / SPEAKER_ENCODER_FILE),
                str(directory / SPEECH_TOKENIZER_FILE),
            )
            self.model = CosyVoice2Model(
                *(self.config_objects[network_name].float() for network_name in NETWORK_NAMES)
            )
        weights_files = {
            file.stem: file
            for location in (directory, checkpoint_directory or directory)
            for file in location.glob("*.pt")
        }
        self.model.load(*(weights_files[network_name] for network_name in NETWORK_NAMES))
        self.model.llm = self.config_objects["llm"]  # The test wheel neither keeps nor loads it.
        self.model.llm.load_state_dict(torch.load(weights_files["llm"], weights_only=True))
        self.model.llm.to(self.model.device).eval()
        forward_one_step = self.model.llm.llm.forward_one_step

        def forward_with_full_mask(
            inputs: torch.Tensor, masks: torch.Tensor, cache: Any = None
        ) -> Any:
            cache_length = 0 if cache is None else cache.get_seq_length()
            return forward_one_step(
                inputs, masks.new_ones(1, 1, cache_length + inputs.shape[1]), cache
            )

        self.model.llm.llm.forward_one_step = forward_with_full_mask
        # The backend samples tokens with the CPU generator on every device.
        sampler = self.model.llm.sampling
        self.model.llm.sampling = lambda scores, *arguments: sampler(scores.cpu(), *arguments)

    @property
    def accepts_audio_paths(self) -> bool:
        """Whether the frontend takes a path. Before December 2025 it took a tensor at 16 kHz."""
        return "prompt_wav" in inspect.signature(self.frontend.frontend_zero_shot).parameters

    def build_inputs(self, prompt: Prompt) -> dict[str, torch.Tensor]:
        waveform, rate = torch.tensor(prompt.reference.samples)[None], prompt.reference.rate
        reference = "reference.wav" if self.accepts_audio_paths else waveform
        with patch.object(torchaudio, "load", return_value=(waveform, rate)):
            return self.frontend.frontend_zero_shot(
                prompt.text, prompt.reference_text, reference, 24000, ""
            )

    def speak(self, prompt: Prompt, seed: int) -> np.ndarray:
        inputs = self.build_inputs(prompt)
        torch.manual_seed(seed)
        (output,) = self.model.tts(**inputs)
        return output["tts_speech"][0].numpy()
