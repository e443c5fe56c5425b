output: out
base: mini
data: {members: members.csv, nonmembers: nonmembers.csv}
finetune: {steps: 2, lora: {rank: 1}}
attacks: [{probe: both, extractor: mel, repeats: 1}]
