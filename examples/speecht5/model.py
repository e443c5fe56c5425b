"""SpeechT5 for tts-audit, fine-tuned with each clip's own x-vector as its speaker embedding."""

from pathlib import Path

import torch
from speechbrain.inference import EncoderClassifier
from transformers import AutoProcessor, AutoTokenizer, SpeechT5ForTextToSpeech, SpeechT5HifiGan

BASE, DEVICE = "microsoft/speecht5_tts", "cuda" if torch.cuda.is_available() else "cpu"
extract_mel = AutoProcessor.from_pretrained(BASE).feature_extractor
speaker_encoder = EncoderClassifier.from_hparams("speechbrain/spkrec-xvect-voxceleb")


def load_model(checkpoint):
    has_tokenizer = checkpoint and Path(checkpoint, "tokenizer_config.json").exists()
    tokenizer = AutoTokenizer.from_pretrained(checkpoint if has_tokenizer else BASE)
    return SpeechT5ForTextToSpeech.from_pretrained(checkpoint or BASE).to(DEVICE), tokenizer


@torch.no_grad()
def compute_loss(model, text, samples, sampling_rate, seed):
    tts, tokenizer = model
    inputs = tokenizer(text, return_tensors="pt")
    inputs["speaker_embeddings"] = speaker_encoder.encode_batch(torch.tensor(samples))[0]
    [mel] = extract_mel(audio_target=samples, sampling_rate=sampling_rate).input_values
    inputs["labels"] = torch.tensor(mel[None, : len(mel) - len(mel) % tts.config.reduction_factor])
    # The prenet always has dropout. tts-audit seeds it, and averages several passes.
    return tts(**inputs.to(DEVICE), use_cache=False).loss


# Delete the rest to audit the loss alone, which is much faster.
vocoder = SpeechT5HifiGan.from_pretrained("microsoft/speecht5_hifigan").to(DEVICE)


@torch.no_grad()
def synthesize(model, text, seed, reference_samples):
    tts, tokenizer = model
    inputs = tokenizer(text, return_tensors="pt")
    inputs["speaker_embeddings"] = speaker_encoder.encode_batch(torch.tensor(reference_samples))[0]
    return tts.generate(**inputs.to(DEVICE), vocoder=vocoder), vocoder.config.sampling_rate
