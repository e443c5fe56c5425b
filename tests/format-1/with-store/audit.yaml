output: out
target: mini
data: {members: members.csv, nonmembers: nonmembers.csv}
attacks: [{extractor: mel, scorer: mean, repeats: 1}]
