# The paper's main experiment: fine-tune a victim and a shadow, and attack at both levels.
# It needs a GPU and days, so look at its cost first: tts-audit check audit.yaml

output: runs/f5-vctk
seed: 0

base: {name: f5}                       # pip install . ./plugins/f5; or xtts, or cosyvoice2
data:
  corpus: VCTK-Corpus-0.92             # the extracted archive, or any corpus of your own
split: {speakers: 50, records: 5000}   # speakers in each of the two sets; records fine-tuned on

attacks:
  - name: paper
    level: record
    query: recitation
    repeats: 10
    extractor: wavlm
    aligner: dtw
    scorer: lstm
  - name: paper
    level: speaker
    clips: mixed                       # the paper draws from training clips too
    query: recitation
    repeats: 5
    utterances: 3
    extractor: ecapa                   # the paper's: {name: wavlm-ecapa, model: wavlm_large_finetune.pth}
    scorer: cosine
  # - {name: calibrated, level: [record, speaker]}   # stronger than the paper's attack
