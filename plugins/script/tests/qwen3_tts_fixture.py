"""Writes a small Qwen3-TTS, two fine-tunes of it and reference values, with upstream's classes.

test_qwen3_tts.py runs this under the model's interpreter, in a copy of the example's directory.
"""

import json
import pickle
import runpy
import shutil
from contextlib import suppress
from pathlib import Path
from unittest import mock

import soundfile
import torch
from qwen_tts import Qwen3TTSModel
from qwen_tts.core import Qwen3TTSTokenizerV2Config, Qwen3TTSTokenizerV2Model
from qwen_tts.core.models import Qwen3TTSConfig, Qwen3TTSForConditionalGeneration
from safetensors.torch import save_file
from tokenizers.pre_tokenizers import ByteLevel
from torch.nn.functional import cross_entropy, normalize, pad
from transformers import EncodecFeatureExtractor, Qwen2TokenizerFast

BASE = Path("Qwen/Qwen3-TTS-12Hz-1.7B-Base")
WIDTH, CODEBOOK_COUNT, CODEBOOK_SIZE, SPEAKER_ID = 32, 4, 64, 100
STEP_COUNT = 80
TRANSFORMER = {
    "hidden_size": WIDTH,
    "intermediate_size": 4 * WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
}


def write_codec(directory):
    shared = TRANSFORMER | {"codebook_size": CODEBOOK_SIZE, "num_quantizers": CODEBOOK_COUNT}
    encoder = {"num_filters": 2, "codebook_dim": 8, "vector_quantization_hidden_dimension": 8}
    config = Qwen3TTSTokenizerV2Config(
        encoder_config=shared | encoder | {"upsample_groups": WIDTH},
        decoder_config=shared | {"codebook_dim": 8, "latent_dim": 8, "decoder_dim": 16},
        encoder_valid_num_quantizers=CODEBOOK_COUNT,
    )
    codec = Qwen3TTSTokenizerV2Model(config)
    for name, tensor in codec.state_dict().items():
        if name.endswith(("embed_sum", "embedding_sum")):  # The codebooks start as zeros.
            tensor.copy_(0.01 * normalize(torch.randn_like(tensor)))
        elif name.endswith("bias"):
            tensor.zero_()
        elif tensor.ndim == 3:
            torch.nn.init.kaiming_normal_(tensor, nonlinearity="linear")
    codec.save_pretrained(directory)
    EncodecFeatureExtractor(sampling_rate=24_000).save_pretrained(directory)


def write_tokenizer(directory):
    """Write a byte-level tokenizer in which "assistant" is one token, as in the released one."""
    tokens = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    (directory / "vocab.json").write_text(json.dumps({t: index for index, t in enumerate(tokens)}))
    (directory / "merges.txt").write_text("#version: 0.2\n")
    tokenizer = Qwen2TokenizerFast(str(directory / "vocab.json"), str(directory / "merges.txt"))
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>", "assistant"])
    tokenizer.save_pretrained(directory)


def write_base():
    codec_tokens = "eos_token", "nothink", "think_bos", "think_eos", "pad", "bos"
    shared = TRANSFORMER | {"num_code_groups": CODEBOOK_COUNT}
    talker_config = shared | {
        "code_predictor_config": shared | {"vocab_size": CODEBOOK_SIZE},
        "vocab_size": CODEBOOK_SIZE + 1024,  # Generation suppresses the last 1024.
        "text_vocab_size": 263,
        "text_hidden_size": WIDTH,
        "rope_scaling": {"rope_type": "default", "mrope_section": [4, 2, 2], "interleaved": True},
        "spk_id": {},
        "codec_language_id": {},
        **{f"codec_{name}_id": CODEBOOK_SIZE + index for index, name in enumerate(codec_tokens)},
    }
    config = {
        "model_type": "qwen3_tts",
        "tts_model_type": "base",
        "tts_model_size": "1b7",
        "talker_config": talker_config,
        "speaker_encoder_config": {"enc_dim": WIDTH, "enc_channels": [8, 8, 8, 8, 24]},
        **{f"tts_{name}_token_id": 260 + i for i, name in enumerate(["pad", "bos", "eos"])},
    }
    model = Qwen3TTSForConditionalGeneration(Qwen3TTSConfig(**config))
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:  # At the default scale, the text and the speaker have little effect.
            tensor.normal_(0, 0.5 if "embedding" in name else tensor[0].numel() ** -0.5)
    write_codec(BASE / "speech_tokenizer")
    write_tokenizer(BASE)
    (BASE / "config.json").write_text(json.dumps(config))
    (BASE / "generation_config.json").write_text("{}")
    save_file(model.state_dict(), BASE / "model.safetensors")


def build_inputs(tts, text, codes, is_official):
    """Return the talker's input for a clip. The prompt is the one that upstream generates from."""
    talker = tts.model.talker
    projection = torch.nn.Identity() if is_official else talker.text_projection
    with (
        mock.patch.object(talker.text_projection, "forward", projection.forward),
        mock.patch.object(talker, "generate", side_effect=InterruptedError) as generate,
        suppress(InterruptedError),
    ):
        tts.generate_voice_clone(text, voice_clone_prompt=tts.voice_prompt, non_streaming_mode=True)
    arguments = generate.call_args.kwargs
    frames = arguments["tts_pad_embed"][0] + talker.model.codec_embedding(codes[:, 0])
    for index, embedding in enumerate(talker.code_predictor.get_input_embeddings()):
        frames += embedding(codes[:, index + 1])
    end_position = torch.zeros(1, WIDTH)  # No prediction depends on the end token's input.
    return torch.cat([arguments["inputs_embeds"][0], frames, end_position])


def compute_training_losses(talker, inputs, codes, is_official):
    """Return the talker's and the sub-talker's loss, as the official or a corrected script does."""
    frame_count = codes.shape[1]
    labels = pad(codes[..., 0], (0, 1), value=talker.config.codec_eos_token_id)
    labels = pad(labels, (inputs.shape[1] - labels.shape[1], 0), value=-100)
    if is_official:  # It shifts the labels, and so does the loss function of transformers.
        labels, inputs = labels[:, 1:], inputs[:, :-1]
    output = talker(inputs_embeds=inputs, labels=labels, output_hidden_states=True)
    states = output.hidden_states[0][-1]
    states = states[:, -frame_count:] if is_official else states[:, -frame_count - 2 : -2]
    codes = codes.flatten(0, 1)
    logits, sub_talker_loss = talker.forward_sub_talker_finetune(codes, states.flatten(0, 1))
    if not is_official:
        sub_talker_loss = cross_entropy(logits.flatten(0, 1), codes[:, 1:].flatten())
    return output.loss, sub_talker_loss


def write_finetune(directory, texts, codes, is_official):
    """Overfit the base, save it as sft_12hz.py does, and return the first clip's two losses."""
    tts = Qwen3TTSModel.from_pretrained(str(BASE))
    tts.voice_prompt = tts.create_voice_clone_prompt("reference.wav", x_vector_only_mode=True)
    talker = tts.model.talker
    clips = zip(texts, codes, strict=True)
    inputs = torch.stack([build_inputs(tts, *clip, is_official) for clip in clips])
    # The embeddings stay frozen, since `inputs` is computed once.
    parameters = [value for name, value in talker.named_parameters() if "embedding" not in name]
    optimizer = torch.optim.Adam(parameters, 0.01)
    with torch.enable_grad():
        for _ in range(STEP_COUNT):
            batch = torch.randperm(len(inputs))[:16]
            losses = compute_training_losses(talker, inputs[batch], codes[batch], is_official)
            optimizer.zero_grad()
            (losses[0] + 0.3 * losses[1]).backward()
            optimizer.step()

    shutil.copytree(BASE, directory)
    config = json.loads((BASE / "config.json").read_text())
    config["tts_model_type"] = "custom_voice"
    config["talker_config"] |= {"spk_id": {"anna": SPEAKER_ID}, "spk_is_dialect": {"anna": False}}
    (directory / "config.json").write_text(json.dumps(config))
    talker.model.codec_embedding.weight[SPEAKER_ID] = tts.voice_prompt[0].ref_spk_embedding
    save_file(talker.state_dict(prefix="talker."), directory / "model.safetensors")
    return [
        loss.item() for loss in compute_training_losses(talker, inputs[:1], codes[:1], is_official)
    ]


def convert_losses(outputs):
    return [{name: loss.numpy() for name, loss in parts.items()} for parts in outputs]


def compute_example_losses(example, tts, texts, clips):
    return convert_losses(example["compute_loss_batch"](tts, texts, clips, [16_000] * len(clips)))


def encode_list(tts, name, row_count=None):
    """Return the texts, audio paths and stacked codes of the first `row_count` rows of a list."""
    rows = [json.loads(line) for line in Path(name).read_text().splitlines()[:row_count]]
    texts, paths = [row["text"] for row in rows], [row["audio"] for row in rows]
    codes = [tts.model.speech_tokenizer.encode(path).audio_codes[0] for path in paths]
    return texts, paths, torch.stack(codes)


def main():
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    write_base()
    example = runpy.run_path("model.py")
    base = example["load_model"](None)
    texts, paths, codes = encode_list(base, "train_raw.jsonl")
    other_texts, _, other_codes = encode_list(base, "held-out.jsonl", len(texts))
    clips = [soundfile.read(path, dtype="float32")[0] for path in paths[:3]]

    def evaluate_model(tts):
        return {
            "members": convert_losses(example["compute_code_losses"](tts, texts, codes)),
            "nonmembers": convert_losses(
                example["compute_code_losses"](tts, other_texts, other_codes)
            ),
            "speech": example["synthesize"](tts, "a", 0),
        }

    values = {"base": evaluate_model(base)}
    for epoch, name in enumerate(["official", "corrected"]):
        directory = Path(f"output/checkpoint-epoch-{epoch}")
        expected = write_finetune(directory, texts, codes, name == "official")
        tts = example["load_model"](str(directory))
        [actual] = compute_example_losses(example, tts, texts[:1], clips[:1])
        values[name] = evaluate_model(tts) | {"expected": expected, "actual": actual}

    texts, clips = ["a", "a longer text", "bcd"], [clips[0], clips[1][:5000], clips[2][:9001]]
    values["batched"] = compute_example_losses(example, tts, texts, clips)
    values["single"] = [
        compute_example_losses(example, tts, [text], [clip])[0]
        for text, clip in zip(texts, clips, strict=True)
    ]
    Path("values.pickle").write_bytes(pickle.dumps(values))


if __name__ == "__main__":
    main()
