# Gate a SpeechT5 fine-tune. This config runs code: model.py, in tts-audit's own environment.
# Set `checkpoint` and the two lists, then: tts-audit run audit.yaml

output: runs/speecht5

target:
  name: script
  path: model.py
  checkpoint: out/checkpoint-500   # or the Trainer's output_dir, to audit each checkpoint
  sampling_rate: 16000             # the rate of the mel extractor and of the speaker encoder

base: {name: script, path: model.py, sampling_rate: 16000}   # BASE in model.py

data:   # give the transcripts as the Trainer got them, after any text cleanup
  members: train.csv
  nonmembers: held-out.csv

gate: {max_tpr: 0.05, at_fpr: 0.01}
