# A speaker's clips end to end, against the average of their embeddings.
output: runs/xtts-vctk
base: {name: xtts}
data: {corpus: VCTK-Corpus-0.92}
split: {speakers: 50, records: 5000}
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
