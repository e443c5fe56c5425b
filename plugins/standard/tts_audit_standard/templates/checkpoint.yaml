# Audit a checkpoint before its release: how much does it leak, and may it ship?
# Fill in the paths, then: tts-audit check audit.yaml

output: runs/checkpoint

target: {name: f5, checkpoint: model_last.pt}   # pip install . ./plugins/f5
# target: {name: f5, checkpoint: "ckpts/model_*.pt"}   # compare several checkpoints
# target: {name: orpheus, adapter: lora_model}
# target: {name: xtts, checkpoint: best_model.pth}
# target: {name: cosyvoice2, checkpoint: [llm.pt, flow.pt]}

base: {name: f5}             # what it was fine-tuned from; this makes the attack much stronger

data:
  members: train.csv         # the list that it was trained on, in your trainer's own format
  nonmembers: held-out.csv   # clips not trained on; `tts-audit holdout` selects them before training
  # auxiliary: others.csv    # other speakers, to fine-tune a shadow: stronger again, but slower
  language: en

# With no `attacks`, the strongest ones that these inputs allow run: on the speech and on the weights.

gate: {max_tpr: 0.05, at_fpr: 0.01}   # exit status 3 if it leaks more, 4 if inconclusive
# If the weights stay private and only an endpoint ships, add `ships: endpoint` to the gate.
