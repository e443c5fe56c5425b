# %% [markdown]
# # Auditing a model that is already loaded
# Each `# %%` starts a cell, in Jupyter (with Jupytext) or VS Code. It also runs as a script.

# %% A small model, trained here on synthetic speakers, is a placeholder for yours.
from pathlib import Path

import pandas as pd

import tts_audit

corpus = tts_audit.create("corpus", {"format": "generated", "speakers": 8, "sentences": 18})
records = corpus.read().records
members, nonmembers, others = records[::3], records[1::3], records[2::3]


def train_model(name, clips):
    mini = tts_audit.create("backend", "mini")
    training = tts_audit.Training(mini.load_for_training(), mini.recipe, clips)
    for _ in training.run():
        pass
    Path(name).mkdir(exist_ok=True)
    training.trainee.save(Path(name))
    return mini.tuned(Path(name).absolute()).load()


model = train_model("first-model", members)


# %% The audit needs a synthesis function, and two lists of records.
def speak(text, reference, reference_text, seed):
    [audio] = model.speak(tts_audit.Prompt(text, reference, reference_text), [seed])
    return audio.samples, audio.rate


config = {
    "target": speak,
    "data": {"members": members, "nonmembers": nonmembers},
    "attacks": [{"extractor": "mel"}],
}
audit = tts_audit.run(config | {"output": "runs/first"})
print(audit)

# %% The scores are ready for pandas.
print(pd.DataFrame(audit.scores).nlargest(5, "score")[["id", "speaker", "member", "score"]])

# %% Train again without the members, and test whether the model now leaks less.
model = train_model("second-model", others)
comparison = tts_audit.compare(audit, tts_audit.run(config | {"output": "runs/second"}))
print(comparison["headline"])
