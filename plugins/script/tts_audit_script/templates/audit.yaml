# Audit any model through a script. This config runs code: model.py, under `python`.
# Fill in model.py and the paths, then: tts-audit check audit.yaml

output: runs/script

target:
  name: script
  path: model.py
  checkpoint: out/checkpoint-500   # or a list, a pattern or the trainer's directory, to audit each
  # python: .venv/bin/python       # the model's own environment; it needs only NumPy
  # sampling_rate: 16000           # resample the audio that the script gets

# What it was fine-tuned from; this makes the attack much stronger. load_model gets None here.
# Repeat the target's `python` and `sampling_rate`.
base: {name: script, path: model.py}

data:
  members: train.csv         # the list that it was trained on, in your trainer's own format
  nonmembers: held-out.csv   # clips not trained on; `tts-audit holdout` selects them before training

gate: {max_tpr: 0.05, at_fpr: 0.01}   # exit status 3 if it leaks more, 4 if inconclusive
