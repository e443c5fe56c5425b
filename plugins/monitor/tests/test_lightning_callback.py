import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from torch.utils.data import DataLoader

from tts_audit_monitor import LightningLeakageCallback

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|exists and is not empty|LeafSpec)")


class Module(LightningModule):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def validation_step(self, batch):
        self.log("val_loss", self.model(**batch)["loss"])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


def compute_losses(module, batch):
    return module.model.compute_losses(**batch)


def fit(module, groups, directory, callbacks, checkpoint=None, **options):
    """Return the trainer after it has fitted `module`, with 3 steps in each epoch."""
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = Trainer(
        accelerator="cpu", default_root_dir=directory, callbacks=callbacks, **quiet, **options
    )
    loaders = DataLoader(groups[0], 8, shuffle=True), DataLoader(groups[1], 8)
    trainer.fit(module, *loaders, ckpt_path=checkpoint)
    return trainer


def test_training_is_bit_identical_and_metrics_are_logged(create_model, groups, tmp_path):
    fit(plain := Module(create_model()), groups, tmp_path, [], max_epochs=2)
    callback = LightningLeakageCallback(*groups, compute_losses, randomized=True)
    trainer = fit(module := Module(create_model()), groups, tmp_path, [callback], max_epochs=2)
    assert torch.equal(module.model.logits.weight, plain.model.logits.weight)
    assert [item.step for item in callback.monitor.history] == [3, 6]  # No sanity check at 0.
    assert trainer.callback_metrics["val_leakage_auc"] > 0.95


@pytest.mark.parametrize("options", [{}, {"limit_val_batches": 0}], ids=["validation", "none"])
def test_resumed_run_stops_and_keeps_one_checkpoint(
    create_model, groups, create_scripted_losses, tmp_path, options
):
    def train(max_epochs, checkpoint):
        module = Module(create_model())
        scripted_losses = create_scripted_losses(lambda: module.global_step, leak_step=9)
        callback = LightningLeakageCallback(*groups, scripted_losses, max_auc=0.7, randomized=True)
        fit(module, groups, tmp_path, [callback], checkpoint, max_epochs=max_epochs, **options)
        return callback

    callback = train(5, train(1, None).checkpoint)
    assert [item.step for item in callback.monitor.history] == [3, 6, 9]
    assert list(tmp_path.glob("checkpoints/under-limit*")) == [callback.checkpoint]
    assert torch.load(callback.checkpoint)["global_step"] == 6
    assert (tmp_path / "checkpoints/.tts-audit-selection.json").read_text() == '{"candidates": 3}'
