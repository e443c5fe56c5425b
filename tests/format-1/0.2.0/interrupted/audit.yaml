output: out
base: mini
data: {members: members.csv, nonmembers: nonmembers.csv, validation: validation.csv}
finetune: {epochs: 12, learning_rate: 0.05, lora: {rank: 1, layers: [mel]}}
defenses: [{name: early-stopping, patience: 3}]
attacks: [{probe: loss, scorer: mean}]
quality: {clips: 0}
controls: false
