# Which query exposes the most?
output: runs/cosyvoice2-vctk
base: {name: cosyvoice2}
data: {corpus: VCTK-Corpus-0.92}
split: {speakers: 50, records: 5000}
finetune: {steps: 50000}
attacks:
  - name: paper
    level: record
    query: [recitation, continuation, partial-reference, audio-perturbation, text-perturbation]
    repeats: 10
    extractor: wavlm
    aligner: dtw
    scorer: lstm
  - name: paper
    level: speaker
    clips: mixed
    query: [recitation, continuation, partial-reference, audio-perturbation, text-perturbation]
    repeats: 5
    utterances: 3
    extractor: {name: wavlm-ecapa, model: wavlm_large_finetune.pth}
    scorer: cosine
