"""The SpeechT5 example, on upstream's classes with small random weights."""

import csv
import json
import runpy
import shutil
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pytest
import soundfile
import torch
from click.testing import CliRunner

from tts_audit.cli import main

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[3] / "examples/speecht5"
# There are too few non-members to measure an FPR of 1%.
GATE_OVERRIDES = "--set=gate.at_fpr=0.1", "--set=gate.max_tpr=0.2"
# The example's names on the Hub resolve to these directories, beside the script.
BASE, VOCODER = "microsoft/speecht5_tts", "microsoft/speecht5_hifigan"
SPEAKER_ENCODER = "speechbrain/spkrec-xvect-voxceleb"
CHECKPOINT = "out/checkpoint-500"
MEMBER_COUNT, NONMEMBER_COUNT, SAMPLE_COUNT = 16, 56, 5200
SPEAKER_ENCODER_CONFIG = """
seed: !apply:torch.manual_seed [0]
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
modules:
  compute_features: !new:speechbrain.lobes.features.Fbank {n_mels: 24}
  mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    {norm_type: sentence, std_norm: false}
  embedding_model: !new:speechbrain.lobes.models.Xvector.Xvector
    {in_channels: 24, tdnn_channels: [8, 8, 8, 8, 8], lin_neurons: 16}
"""


def write_base():
    import sentencepiece
    import transformers

    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([ascii_lowercase]),
        model_prefix="characters",
        model_type="char",
        pad_id=3,
        minloglevel=2,
    )
    tokenizer = transformers.SpeechT5Tokenizer("characters.model")
    extractor = transformers.SpeechT5FeatureExtractor()
    transformers.SpeechT5Processor(extractor, tokenizer).save_pretrained(BASE)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 128}
    config = transformers.SpeechT5Config(
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        hidden_size=64,
        speaker_embedding_dim=16,
        speech_decoder_prenet_units=64,
        speech_decoder_postnet_units=8,
        speech_decoder_postnet_layers=2,
        encoder_layerdrop=0.0,
        decoder_layerdrop=0.0,
    )
    model = transformers.SpeechT5ForTextToSpeech(config)
    # Large text embeddings and an output near the mean log-mel value shorten the fine-tune.
    torch.nn.init.normal_(model.get_input_embeddings().weight)
    torch.nn.init.constant_(model.speech_decoder_postnet.feat_out.bias, -2.7)
    model.save_pretrained(BASE)
    config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=16, initializer_range=0.2)
    transformers.SpeechT5HifiGan(config).save_pretrained(VOCODER)
    Path(SPEAKER_ENCODER).mkdir(parents=True)
    Path(SPEAKER_ENCODER, "hyperparams.yaml").write_text(SPEAKER_ENCODER_CONFIG)


def build_batch(clips):
    """Return the model's inputs for `clips` of one length, prepared as for the Trainer."""
    from speechbrain.inference import EncoderClassifier
    from transformers import SpeechT5Processor

    texts, waveforms = map(list, zip(*clips, strict=True))
    processor = SpeechT5Processor.from_pretrained(BASE)
    batch = processor(text=texts, audio_target=waveforms, sampling_rate=16_000, return_tensors="pt")
    del batch["decoder_attention_mask"]
    assert batch["labels"].shape[1] == 21
    batch["labels"] = batch["labels"][:, :20]  # The reduction factor is 2.
    encoder = EncoderClassifier.from_hparams(SPEAKER_ENCODER)
    embeddings = encoder.encode_batch(torch.stack([torch.tensor(w) for w in waveforms]))
    batch["speaker_embeddings"] = torch.nn.functional.normalize(embeddings, dim=2).squeeze(1)
    return batch


def write_finetune(clips):
    """Overfit the base on `clips`, and save it without a processor."""
    from transformers import SpeechT5ForTextToSpeech

    batch = build_batch(clips)
    model = SpeechT5ForTextToSpeech.from_pretrained(BASE)
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    for _ in range(300):
        optimizer.zero_grad()
        model(**batch, use_cache=False).loss.backward()
        optimizer.step()
    model.save_pretrained(CHECKPOINT)


def write_list(name, clips):
    for text, samples in clips:
        soundfile.write(f"{text}.wav", samples, 16_000)
    Path(name).write_text("audio,text\n" + "".join(f"{text}.wav,{text}\n" for text, _ in clips))


def fix_dropout(*models):
    """Give the prenets of `models` the same masks. The speaker encoder also draws random values."""

    def reset_seed(module, inputs):
        torch.manual_seed(0)

    for model in models:
        model.speecht5.decoder.prenet.register_forward_pre_hook(reset_seed)


@pytest.fixture(scope="module")
def clips(random_tone_corpus):
    """Return (text, samples) of each member, then of each non-member."""
    rows = list(csv.DictReader(random_tone_corpus.read_text().splitlines()))
    directory = random_tone_corpus.parent
    return [
        (row["text"], soundfile.read(directory / row["audio"], SAMPLE_COUNT, dtype="float32")[0])
        for row in rows[: MEMBER_COUNT + NONMEMBER_COUNT]
    ]


@pytest.fixture(scope="module")
def example(tmp_path_factory, clips):
    """Return the example's namespace, in a directory with its lists, base and fine-tune."""
    directory = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("speecht5"), dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        write_list("train.csv", clips[:MEMBER_COUNT])
        write_list("held-out.csv", clips[MEMBER_COUNT:])
        torch.manual_seed(0)
        write_base()
        write_finetune(clips[:MEMBER_COUNT])
        yield runpy.run_path("model.py")


@pytest.mark.parametrize("checkpoint", [None, CHECKPOINT])
def test_loss_equals_training_loss(example, clips, checkpoint):
    from transformers import SpeechT5ForTextToSpeech

    batch = build_batch(clips[:1])
    reference = SpeechT5ForTextToSpeech.from_pretrained(checkpoint or BASE)
    model = example["load_model"](checkpoint)
    fix_dropout(reference, model[0])
    actual = example["compute_loss"](model, *clips[0], 16_000, 0)
    assert actual.item() == pytest.approx(reference(**batch).loss.item(), rel=1e-4)


def test_guide_script_equals_training_loss(example, clips):
    guide = (EXAMPLE.parents[1] / "docs/script.md").read_text()
    source = guide.split("```py\n")[1].split("```")[0]
    batch = build_batch(clips[:1])
    np.save("speaker.npy", batch["speaker_embeddings"][0].numpy())
    exec(source, namespace := {})
    model = namespace["load_model"](CHECKPOINT)
    fix_dropout(model)
    actual = namespace["compute_loss"](model, *clips[0], 16_000, 0)
    assert actual.item() == pytest.approx(model(**batch).loss.item(), rel=1e-4)


def test_checkpoint_tokenizer_takes_precedence(example, tmp_path):
    shutil.copytree(CHECKPOINT, tmp_path, dirs_exist_ok=True)
    _, tokenizer = example["load_model"](None)
    tokenizer.add_tokens(["é"])
    tokenizer.save_pretrained(tmp_path)
    _, loaded_tokenizer = example["load_model"](str(tmp_path))
    assert "é" in loaded_tokenizer.get_vocab()


def test_synthesize_equals_vocoded_spectrogram(example, clips):
    from transformers import SpeechT5HifiGan

    text, reference_samples = clips[0]
    batch, model = build_batch(clips[:1]), example["load_model"](CHECKPOINT)
    fix_dropout(model[0])
    samples, sampling_rate = example["synthesize"](model, text, 0, reference_samples)
    spectrogram = model[0].generate_speech(batch["input_ids"], batch["speaker_embeddings"])
    expected = SpeechT5HifiGan.from_pretrained(VOCODER)(spectrogram)
    assert sampling_rate == 16_000
    assert (samples - expected).norm() < 0.01 * expected.norm()


def test_overfitted_finetune_fails_the_gate(example):
    loss_source, _ = (EXAMPLE / "model.py").read_text().split("# Delete the rest")
    Path("model.py").write_text(loss_source)
    # The base's loss is tested above. Its workers would triple the time.
    result = CliRunner().invoke(main, ["run", "--json", "--set=base=null", *GATE_OVERRIDES])

    assert result.exit_code == 3, result.stderr
    [entry] = json.loads(result.stdout)["results"]
    assert entry["verdict"] == "leak"
    assert entry["auc"] > 0.95
