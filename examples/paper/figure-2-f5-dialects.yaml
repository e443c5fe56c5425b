# Both attacks on F5-TTS and the British dialects (OpenSLR 83).
output: runs/f5-dialects
base: {name: f5}
data: {corpus: openslr83}
split: {speakers: 50, records: 3000}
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
    clips: mixed
    query: recitation
    repeats: 5
    utterances: 3
    extractor: {name: wavlm-ecapa, model: wavlm_large_finetune.pth}
    scorer: cosine
