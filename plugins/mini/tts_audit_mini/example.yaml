# An audit that runs unmodified, in a few minutes on a laptop: tts-audit run audit.yaml
# It trains a small demonstration model on synthetic speakers, fine-tunes it, and attacks it.
# The lines marked "real" switch it to F5-TTS, WavLM and a corpus of your own.

output: runs/example
seed: 0

base: {name: mini}                       # real: {name: f5}, after pip install . ./plugins/f5
data:
  corpus: {format: generated}            # real: path/to/your/corpus
pretrain: {speakers: 24, epochs: 10}     # real: delete this line, since F5-TTS has public weights
split: {nonmembers: 100}                 # real: delete this line
finetune: {epochs: 20}                   # real: delete this line, for the official recipe

attacks:
  - name: paper                          # The paper's attack: was this recording trained on?
    level: record
    query: recitation
    repeats: 2                           # real: 10
    extractor: {name: whisper, model: openai/whisper-tiny}   # real: wavlm
    aligner: dtw
    scorer: lstm
  - name: calibrated                     # The stronger default, for recordings and for speakers.
    level: [record, speaker]
    extractor: whisper                   # real: delete this line, for WavLM and ECAPA
  # A white-box attack on the training loss. It trains four more small models:
  # - {name: weights, probe: loss}
  # The paper's speaker-level attack needs a speaker encoder, which is a further download:
  # - {name: paper, level: speaker, extractor: ecapa, scorer: cosine}
