# Gate a Qwen3-TTS fine-tune. This config runs code: model.py, in an environment of its own.
#
#   python -m venv .venv && .venv/bin/pip install -r requirements.txt
#   cp REF_AUDIO reference.wav    # the training list's ref_audio, which gives the base its voice
#   tts-audit run audit.yaml      # from tts-audit's environment, not from .venv

output: runs/qwen3_tts

target:
  name: script
  path: model.py
  python: .venv
  checkpoint: output/checkpoint-epoch-2   # or output/checkpoint-epoch-*, to audit each epoch

base: {name: script, path: model.py, python: .venv}   # BASE in model.py

data:
  members: train_raw.jsonl
  nonmembers: held-out.jsonl

gate: {max_tpr: 0.05, at_fpr: 0.01}
