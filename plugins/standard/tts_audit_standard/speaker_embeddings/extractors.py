"""The extractor components for the two speaker encoders."""

from pathlib import Path

from tts_audit import (
    Encoder,
    Extractor,
    InputError,
    InputPath,
    ModelName,
    compute_digest,
    content_hash,
    fetch_model,
)

SPEECHBRAIN_FILES = ("hyperparams.yaml", "embedding_model.ckpt")


class Ecapa(Extractor):
    """SpeechBrain's ECAPA-TDNN speaker embedding, on filterbanks."""

    name = "ecapa"
    gives = "utterance"

    model: ModelName = "speechbrain/spkrec-ecapa-voxceleb"
    """A hub model name or a directory, with `hyperparams.yaml` and `embedding_model.ckpt`."""

    def fingerprint(self) -> str:
        return compute_digest(
            self.kind, self.name, self.revision, *map(content_hash, self._fetch_files())
        )

    def load(self) -> Encoder:
        from tts_audit_standard.speaker_embeddings.filterbank_ecapa import load_ecapa

        return load_ecapa(*self._fetch_files())

    def _fetch_files(self) -> list[Path]:
        """Return the paths of `SPEECHBRAIN_FILES`, downloading them if needed."""
        directory = fetch_model(self.model, SPEECHBRAIN_FILES)
        if missing := [name for name in SPEECHBRAIN_FILES if not (directory / name).is_file()]:
            raise InputError(
                f"The model {self.model!r} has no {' and no '.join(missing)}. "
                "Give `model` a SpeechBrain speaker encoder.",
                "invalid_model",
            )
        return [directory / name for name in SPEECHBRAIN_FILES]


class WavlmEcapa(Extractor):
    """The paper's speaker embedding: an ECAPA-TDNN head on a fine-tuned WavLM, from UniSpeech."""

    name = "wavlm-ecapa"
    gives = "utterance"

    model: InputPath
    """The file `wavlm_large_finetune.pth`, linked from microsoft/UniSpeech's speaker recipe."""

    def load(self) -> Encoder:
        from tts_audit_standard.speaker_embeddings.wavlm_ecapa import load_wavlm_ecapa

        return load_wavlm_ecapa(self.model)
