"""Qwen3-TTS (12 Hz) for tts-audit: a single-speaker fine-tune, and its base model.

The official sft_12hz.py does not train the model as generation runs it, and its forks correct
different subsets of that. A loss with another alignment than the trainer's can miss a leak. So
each clip gets the lowest loss among the alignments below, which uses no membership label.

If you know your trainer's alignment, keep only its values. That is faster, and more sensitive
after a short fine-tune. In each tuple, generation's value is first and sft_12hz.py's is second.
"""

import torch
from qwen_tts import Qwen3TTSModel
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

BASE = "Qwen/Qwen3-TTS-12Hz-1.7B-Base"
REFERENCE_AUDIO = "reference.wav"  # The voice of the base model, which has no named speaker.

TEXT_PROJECTIONS = (True, False)  # Whether text embeddings pass through `text_projection`.
TALKER_SHIFTS = (0, 1)  # With 1, the talker predicts the frame after the next.
SUB_TALKER_SHIFTS = (0, 1)  # With 1, each head of the sub-talker predicts the following codebook.
STATE_SHIFTS = (0, 1)  # With 1, the sub-talker gets the talker's state after its frame, not before.


@torch.no_grad()
def load_model(checkpoint):
    """Return the model, with its speaker's name or prompt, and `speaker_embedding`."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # `dtype` also applies to the codec, which encoded the training data in float32.
    tts = Qwen3TTSModel.from_pretrained(checkpoint or BASE, device_map=device, dtype=torch.float32)
    talker = tts.model.talker
    if tts.model.tts_model_type == "base":
        tts.voice_prompt = tts.create_voice_clone_prompt(REFERENCE_AUDIO, x_vector_only_mode=True)
        tts.speaker_embedding = tts.voice_prompt[0].ref_spk_embedding
    elif len(talker.config.spk_id) == 1:
        [(tts.speaker_name, speaker_id)] = talker.config.spk_id.items()
        tts.speaker_embedding = talker.get_input_embeddings().weight[speaker_id]
    else:
        raise ValueError("talker_config.spk_id must have one speaker. Select yours in load_model.")
    return tts


@torch.no_grad()
def compute_loss_batch(tts, texts, samples, sampling_rates):
    """Return the talker's and the sub-talker's cross-entropy by frame, for each clip."""
    # The codec gets one clip at a time, since padding changes the codes of the last frame.
    codes = [
        tts.model.speech_tokenizer.encode(clip, sr=rate).audio_codes[0]
        for clip, rate in zip(samples, sampling_rates, strict=True)
    ]
    return compute_code_losses(tts, texts, codes)


def compute_code_losses(tts, texts, codes):
    """Return the losses of each clip from its `codes`, of shape (frame count, codebook count)."""
    talker = tts.model.talker
    needs_projection = talker.config.text_hidden_size != talker.config.hidden_size  # As in 0.6B.
    candidates = [{"talker": [], "sub_talker": []} for _ in texts]
    for is_projected in (True,) if needs_projection else TEXT_PROJECTIONS:
        inputs = [embed_clip(tts, *clip, is_projected) for clip in zip(texts, codes, strict=True)]
        # Attention is causal, so padding on the right needs no mask.
        output = talker.model(inputs_embeds=pad_sequence(inputs, batch_first=True), use_cache=False)
        for index, parts in enumerate(candidates):
            states = output.last_hidden_state[index, : len(inputs[index])]
            parts["talker"] += iter_talker_losses(talker, states, codes[index])
            parts["sub_talker"] += iter_sub_talker_losses(talker, states, codes[index])
    return [
        {name: min(losses, key=torch.mean) for name, losses in parts.items()}
        for parts in candidates
    ]


def embed_clip(tts, text, codes, is_projected):
    """Return the talker's input: the role, the speaker, `text`, then each frame of `codes`."""
    talker, config = tts.model.talker, tts.model.config
    codec_config, embed_code = talker.config, talker.get_input_embeddings()
    [token_ids] = tts.processor(text=f"<|im_start|>assistant\n{text}")["input_ids"]
    role_ids, text_ids = token_ids[:3], token_ids[3:]

    control_ids = [
        codec_config.codec_nothink_id,
        codec_config.codec_think_bos_id,
        codec_config.codec_think_eos_id,
    ]
    start_ids = [codec_config.codec_pad_id] * (len(text_ids) + 2) + [codec_config.codec_bos_id]
    code_embeddings = [embed_code, *talker.code_predictor.get_input_embeddings()]
    codec_channel = [
        tts.speaker_embedding.new_zeros(len(role_ids), codec_config.hidden_size),
        embed_code(codes.new_tensor(control_ids)),
        tts.speaker_embedding[None],
        embed_code(codes.new_tensor(start_ids)),
        sum(embed(column) for embed, column in zip(code_embeddings, codes.T, strict=True)),
    ]

    token_ids = role_ids + [config.tts_pad_token_id] * (len(control_ids) + 1)
    token_ids += [config.tts_bos_token_id, *text_ids, config.tts_eos_token_id]
    token_ids += [config.tts_pad_token_id] * (1 + len(codes))
    text_channel = talker.get_text_embeddings()(codes.new_tensor(token_ids))
    if is_projected:
        text_channel = talker.text_projection(text_channel)
    return text_channel + torch.cat(codec_channel)


def iter_talker_losses(talker, states, codes):
    """Yield the loss of the first codebook and the end token, for each of `TALKER_SHIFTS`."""
    labels = torch.cat([codes[:, 0], codes.new_tensor([talker.config.codec_eos_token_id])])
    for shift in TALKER_SHIFTS:
        logits = talker.codec_head(states.roll(shift, 0)[-len(labels) :])
        yield cross_entropy(logits, labels, reduction="none")


def iter_sub_talker_losses(talker, states, codes):
    """Yield the mean loss of the other codebooks, for each state shift and sub-talker shift."""
    for state_shift in STATE_SHIFTS:
        frame_states = states.roll(1 - state_shift, 0)[-len(codes) :]
        logits, _ = talker.forward_sub_talker_finetune(codes, frame_states)
        for shift in SUB_TALKER_SHIFTS:
            labels = codes[:, 1 + shift :]
            losses = cross_entropy(logits[:, : labels.shape[1]].mT, labels, reduction="none")
            yield losses.mean(1)


def synthesize(tts, text, seed):
    """Return (samples, sampling_rate) for `text`. Delete this to audit the loss alone."""
    # Speech has about one frame for each byte. The limit ends a generation with no end token.
    options = {"non_streaming_mode": True, "max_new_tokens": 25 + 3 * len(text.encode())}
    if tts.model.tts_model_type == "base":
        clips, rate = tts.generate_voice_clone(text, voice_clone_prompt=tts.voice_prompt, **options)
    else:
        clips, rate = tts.generate_custom_voice(text, tts.speaker_name, **options)
    return clips[0], rate
