"""A placeholder for your trainer: fine-tunes `base` on a list, and saves three checkpoints."""

import sys
from pathlib import Path

from tts_audit import Training, create

CHECKPOINT_STEPS = (4, 20, 400)

base = create("backend", {"name": "mini", "checkpoint": "base"})
recipe = base.recipe.model_copy(update={"steps": CHECKPOINT_STEPS[-1], "learning_rate": 1e-3})
training = Training(base.load_for_training(), recipe, create("corpus", sys.argv[1]).read().records)
for step in training.run():
    if step in CHECKPOINT_STEPS:
        (directory := Path(f"trained/checkpoint-{step}")).mkdir(parents=True)
        training.trainee.save(directory)
