# Which part of CosyVoice2 leaks what?
output: runs/cosyvoice2-vctk
base: {name: cosyvoice2, tune: [both, llm, flow]}
data: {corpus: VCTK-Corpus-0.92}
split: {speakers: 50, records: 5000}
finetune: {steps: 50000}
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
