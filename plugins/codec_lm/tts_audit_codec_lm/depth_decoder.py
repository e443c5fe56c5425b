"""CSM's transformers: a backbone generates each frame's first code, a depth decoder the rest."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad
from torch.nn.utils.rnn import pad_sequence
from transformers import CsmForConditionalGeneration

from tts_audit import (
    CachedBatch,
    InputError,
    Limits,
    Sampler,
    decode,
    llama_layers,
    merge_adapter,
    pack_linears,
)
from tts_audit_codec_lm.codec import Codec
from tts_audit_codec_lm.files import ModelFiles
from tts_audit_codec_lm.loading import load_network, load_tokenizer
from tts_audit_codec_lm.model import CodecLanguageModel, Turn
from tts_audit_codec_lm.resampling import Resampler

BOS_TOKEN = "<|begin_of_text|>"
EOS_TOKEN = "<|end_of_text|>"


class Mimi(Codec):
    def encode(self, waveform: Tensor) -> Tensor:
        return self.network.encode(waveform).audio_codes[0].T

    def decode(self, codes: Tensor) -> Tensor:
        return self.network.decode(codes.T[None]).audio_values


class DepthDecoderCodecLM(CodecLanguageModel):
    def __init__(
        self,
        files: ModelFiles,
        adapter: Path | None,
        limits: Limits,
        resampler: Resampler,
        speaker_id: int,
    ) -> None:
        network = load_network(CsmForConditionalGeneration, files.weights_directory, ("csm",))
        merge_adapter(network, adapter)  # Unsloth's adapters also target the codec's layers.
        mimi = network.codec_model
        codec = Mimi(mimi, mimi.config.sampling_rate, mimi.config.frame_rate)
        super().__init__(network, codec, files, limits, resampler)
        self.module = nn.ModuleDict(
            {name: child for name, child in network.named_children() if child is not mimi}
        )
        self.backbone = network.backbone_model
        self.depth_decoder = network.depth_decoder.model
        self.codebook_heads = network.depth_decoder.codebooks_head
        self.eos_code = network.config.codebook_eos_token_id
        self.speaker_id = speaker_id
        self.tokenizer = load_tokenizer(files.tokenizer_directory)
        bos_token_id = self.tokenizer.token_to_id(BOS_TOKEN)
        eos_token_id = self.tokenizer.token_to_id(EOS_TOKEN)
        if bos_token_id is None or eos_token_id is None:
            raise InputError(
                f"{files.tokenizer_directory} does not contain CSM's tokenizer. Use the release's.",
                "invalid_tokenizer",
            )
        self.bos_token_id: int = bos_token_id
        self.eos_token_id: int = eos_token_id

    @property
    def transformers(self) -> Sequence[Any]:
        return self.backbone, self.depth_decoder

    def tokenize_text(self, text: str) -> list[int]:
        encoding = self.tokenizer.encode(f"[{self.speaker_id}]{text}", add_special_tokens=False)
        return [self.bos_token_id, *encoding.ids, self.eos_token_id]

    def loss(self, batch: Sequence[Turn]) -> Tensor:
        frame_losses = self._compute_frame_losses(batch)
        return torch.stack([losses.mean() for losses in frame_losses.values()]).sum()

    def loss_parts(self, example: Turn) -> dict[str, Tensor]:
        return self._compute_frame_losses([example])

    def freeze(self) -> None:
        super().freeze()
        pack_linears(self.codec.network.decoder)

    def generate_codes(
        self,
        conversations: Sequence[tuple[Turn, ...]],
        generators: Sequence[torch.Generator],
        sampler: Sampler,
        max_frames: int,
    ) -> list[Tensor | None]:
        frames: list[list[Tensor]] = [[] for _ in conversations]
        results: list[Tensor | None] = [None] * len(conversations)

        def sample_step(active_rows: list[int], states: Tensor) -> tuple[Tensor, list[bool]]:
            codes = self._sample_frame(states, [generators[row] for row in active_rows], sampler)
            # Upstream ignores the last codebook when it detects the EOS frame.
            eos_flags = (codes[:, :-1] == self.eos_code).all(-1).tolist()
            for row, frame, is_eos in zip(active_rows, codes, eos_flags, strict=True):
                frames[row].append(frame)
                if is_eos:
                    results[row] = torch.stack(frames[row])[:-1]
            should_continue = [
                results[row] is None and len(frames[row]) <= max_frames for row in active_rows
            ]
            return self.backbone.embed_tokens(codes[None])[0], should_continue

        @cache  # The rows of one conversation share a tensor, which `decode` runs once.
        def embed_prompt(conversation: tuple[Turn, ...]) -> Tensor:
            return torch.cat([self._embed_turn(turn) for turn in conversation])

        prefixes = [embed_prompt(conversation) for conversation in conversations]
        decode(llama_layers(self.backbone), prefixes, sample_step)
        return results

    def _sample_frame(
        self, states: Tensor, generators: list[torch.Generator], sampler: Sampler
    ) -> Tensor:
        """Return the next frame, `[rows, codebooks]`, for the backbone's `states`."""

        def sample_code(logits: Tensor) -> Tensor:
            # The codec can't decode the special tokens that follow its codebook.
            logits[:, self.codec.network.config.codebook_size :] = -torch.inf
            return sampler.draw(logits, generators)

        project = self.depth_decoder.inputs_embeds_projector
        codes = [sample_code(self.network.lm_head(states))]
        batch = CachedBatch(llama_layers(self.depth_decoder), list(project(states)[:, None]))
        for codebook_index, head in enumerate(self.codebook_heads.weight):
            offset = codebook_index * self.depth_decoder.vocab_size
            embeddings = self.depth_decoder.embed_tokens(codes[-1] + offset)
            batch.extend(project(embeddings)[:, None])
            codes.append(sample_code(batch.state @ head))
        return torch.stack(codes, 1)

    def _append_eos_frame(self, turn: Turn) -> Tensor:
        assert turn.codes is not None
        return pad(turn.codes, (0, 0, 0, 1), value=self.eos_code)

    def _embed_turn(self, turn: Turn) -> Tensor:
        text_embeddings = self.network.embed_text_tokens(turn.text_tokens)
        if turn.codes is None:
            return text_embeddings
        speech_embeddings = self.backbone.embed_tokens(self._append_eos_frame(turn)[None])[0]
        return torch.cat([text_embeddings, speech_embeddings])

    def _compute_frame_losses(self, batch: Sequence[Turn]) -> dict[str, Tensor]:
        """Return the backbone's and the depth decoder's loss for each frame in `batch`.

        No mask is needed, because attention is causal and the padding is on the right.
        """
        rows = [self._embed_turn(turn)[:-1] for turn in batch]
        inputs = pad_sequence(rows, batch_first=True)
        padded_states = self.backbone(inputs_embeds=inputs, use_cache=False)[0]
        speech_states = [
            row_states[len(turn.text_tokens) - 1 : len(row)]
            for row_states, turn, row in zip(padded_states, batch, rows, strict=True)
        ]
        states = torch.cat(speech_states)
        codes = torch.cat([self._append_eos_frame(turn) for turn in batch])

        previous_codes = pad(codes[:, :-1], (1, 0))
        depth_states = self.depth_decoder(
            previous_codes, backbone_last_hidden_state=states, use_cache=False
        )[0]
        depth_logits = depth_states[:, 1:].transpose(0, 1) @ self.codebook_heads.weight
        depth_logits = depth_logits.flatten(0, 1).float()
        backbone_logits = self.network.lm_head(states).float()

        backbone_losses = cross_entropy(backbone_logits, codes[:, 0], reduction="none")
        depth_losses = cross_entropy(depth_logits, codes[:, 1:].T.flatten(), reduction="none")
        return {"backbone": backbone_losses, "depth": depth_losses.view(-1, len(codes)).mean(0)}
