# How many clips of a speaker does it take?
output: runs/cosyvoice2-vctk
base: {name: cosyvoice2}
data: {corpus: VCTK-Corpus-0.92}
split: {speakers: 50, records: 5000}
finetune: {steps: 50000}
attacks:
  - name: paper
    level: speaker
    clips: mixed
    query: recitation
    repeats: 5
    utterances: [1, 3, 5, 7, 9]
    extractor: {name: wavlm-ecapa, model: wavlm_large_finetune.pth}
    scorer: cosine
