# A speaker's clips end to end, against the average of their embeddings.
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
    utterances: 3
    extractor: {name: wavlm-ecapa, model: wavlm_large_finetune.pth}
    scorer: cosine
    pooling: [concatenate, average]
