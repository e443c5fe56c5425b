"""Zero-shot synthesis: runs the frontend, the language model, the flow and the vocoder."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from tts_audit import Audio, Generation, Prompt, Request, Synthesizer, Unusable, merge_adapter
from tts_audit_cosyvoice2.files import ModelFiles
from tts_audit_cosyvoice2.flow import generate_mels, optimize_flow
from tts_audit_cosyvoice2.frontend import SAMPLE_RATE, Frontend, PromptFeatures
from tts_audit_cosyvoice2.networks import load_network
from tts_audit_cosyvoice2.source import preserve_rng_state
from tts_audit_cosyvoice2.tokens import GenerationState, SpeechTokenGenerator, embed_sequence


class CosySynthesizer(Synthesizer):
    @torch.no_grad()
    def __init__(self, files: ModelFiles, adapter: Path | None) -> None:
        self.frontend = Frontend(files.directory)
        networks = {
            name: load_network(files.directory, name, weights_path)
            for name, weights_path in files.find_weights_files().items()
        }
        merge_adapter(torch.nn.ModuleDict(networks), adapter)
        self.token_generator = SpeechTokenGenerator(networks["llm"])
        self.flow = networks["flow"]
        self.vocoder = networks["hift"]
        optimize_flow(self.flow)

    def speak(self, prompt: Prompt, seeds: Sequence[int]) -> Sequence[Generation]:
        return next(self.speak_many([Request(prompt, seeds)]))

    def speak_many(self, requests: Sequence[Request]) -> Iterator[Sequence[Generation]]:
        """Yield generations up to the first rejected one of `requests`, then raise its error."""
        prompt_features, prefixes, groups = [], [], []
        rejection = None
        with torch.inference_mode(), preserve_rng_state():
            for request in requests:
                try:
                    text_tokens = self.frontend.tokenize_text(request.prompt.text)
                    transcript_tokens = self.frontend.tokenize_text(request.prompt.reference_text)
                    features = self.frontend.extract_features(request.prompt.reference)
                except Unusable as error:
                    rejection = error
                    break
                all_text_tokens = torch.cat([transcript_tokens, text_tokens])
                prefix = embed_sequence(
                    self.token_generator.llm, all_text_tokens, features.speech_tokens
                )
                prompt_features.append(features)
                prefixes.append(prefix)
                groups.append([GenerationState(seed, len(text_tokens)) for seed in request.seeds])
            self.token_generator.generate_tokens(prefixes, groups)
        for features, rows in zip(prompt_features, groups, strict=True):
            yield self._decode_tokens(features, rows)
        if rejection:
            raise rejection

    @torch.inference_mode()
    @preserve_rng_state()
    def _decode_tokens(
        self, features: PromptFeatures, rows: Sequence[GenerationState]
    ) -> list[Generation]:
        """Return the audio or the failure of each of `rows`, which share one prompt."""
        token_sequences = [row.tokens for row in rows if not row.failure]
        mels = iter(generate_mels(self.flow, features, token_sequences))
        return [row.failure or self._vocode_mel(next(mels), row) for row in rows]

    def _vocode_mel(self, mel: Tensor, row: GenerationState) -> Audio:
        """Return the audio of one row. Padding in a batch would change its end and its noise."""
        torch.set_rng_state(row.rng_state)
        if mel.is_cuda:
            torch.cuda.manual_seed(row.seed)
        waveform, _ = self.vocoder.inference(speech_feat=mel[None])
        return Audio(waveform[0].cpu().numpy(), SAMPLE_RATE)
