target: {name: mini, checkpoint: trained}   # A trainer's directory: each checkpoint in it is audited.
base: {name: mini, checkpoint: base}
data: {members: split/train.csv, nonmembers: split/held-out.csv}
gate: {max_tpr: 0.5, at_fpr: 0.05}
attacks: [{name: speech, extractor: mel}]   # The gate adds the attacks on the weights.
# For a real model, leave `attacks` out: the default features are slower, but made for real speech.
quality: {clips: 4}   # Sentences for the WER.
