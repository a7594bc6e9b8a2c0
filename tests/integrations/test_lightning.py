"""The callback for Lightning, under both of its package names."""

import importlib
import os
import time

import pytest
from support.marks import slow
from support.processes import run_script
from support.sweeps import run

import procpool_tune as pt
from procpool_tune.core import attempts


def fit(config):
    import lightning
    import torch

    from procpool_tune.integrations.lightning import ReportCallback, checkpoint_file

    class Counting(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, x):
            if self.current_epoch == 2 and pt.get_context().attempt <= config["crashes"]:
                os.abort()
            return self.layer(x).square().mean()

        def validation_step(self, x):
            self.log("world", float(self.trainer.world_size), sync_dist=True)

        def on_train_epoch_end(self):
            self.log("done", self.current_epoch + 1.0, sync_dist=True)

        def on_fit_end(self):
            print("fit ended cleanly")

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer = lightning.Trainer(
        max_epochs=50,
        callbacks=[ReportCallback(checkpoint=True)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        devices=config["devices"],
        strategy="ddp_fork" if config["devices"] > 1 else "auto",
    )
    data = torch.utils.data.DataLoader(torch.randn(8, 1), batch_size=2)
    trainer.fit(Counting(), data, data, ckpt_path=checkpoint_file())


@pytest.mark.parametrize(("devices", "crashes"), [(1, 1), slow(2, 0)], ids=["retry", "ddp_fork"])
def test_the_callback_reports_checkpoints_and_stops_cleanly(devices, crashes):
    options = {"metric": "done", "mode": "max", "stop": {"done": 4}, "max_retries": crashes}
    (trial,) = run(fit, {"devices": devices, "crashes": crashes}, warm_start=crashes > 0, **options)
    assert trial.status == "stopped", trial.error
    assert [(r["done"], r["world"]) for r in trial.history] == [(n, devices) for n in (1, 2, 3, 4)]
    assert trial.log.count("fit ended cleanly") == devices
    assert (trial.checkpoint / "checkpoint.ckpt").is_file()


@pytest.mark.parametrize("package", [slow("lightning.pytorch"), "pytorch_lightning"])
def test_each_value_is_reported_once_in_its_epoch_and_work_after_fit_counts(package, monkeypatch):
    monkeypatch.setattr(attempts, "STOP_GRACE_SECONDS", 2)

    def train(config):
        import torch

        from procpool_tune.integrations.lightning import ReportCallback

        lightning = importlib.import_module(package)

        class Net(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.ones(1))

            def training_step(self, x):
                self.log("same", 1.0, on_step=False, on_epoch=True, batch_size=1)
                return self.weight.sum()

            def validation_step(self, x):
                self.log("checked", self.current_epoch + 1.0, batch_size=1)

            def on_train_epoch_end(self):
                self.log("done", self.current_epoch + 1.0)

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        data = torch.utils.data.DataLoader([0.0])
        trainer = lightning.Trainer(check_val_every_n_epoch=2, callbacks=ReportCallback(), **quiet)
        trainer.fit(Net(), data, data)
        # A test set takes longer than the grace for a trial that ignores its stop.
        time.sleep(2.5)
        return {"tested": 0.75}

    (trial,) = run(train, metric="checked", mode="max", scheduler=pt.ASHA(max_t=2))
    seen = [(r["done"], r["same"], r.get("checked")) for r in trial.history]
    assert seen == [(1, 1, None), (2, 1, 2), (3, 1, None), (4, 1, 4)], trial.error
    assert (trial.status, trial.metrics["tested"]) == ("stopped", 0.75)


def test_the_callback_is_not_taken_for_an_early_stopping_callback():
    source = """
        import lightning
        from lightning.pytorch.callbacks import EarlyStopping
        from procpool_tune.integrations.lightning import ReportCallback

        for own in ([], [EarlyStopping("loss")]):
            trainer = lightning.Trainer(callbacks=[ReportCallback(), *own], logger=False)
            assert trainer.early_stopping_callbacks == own
    """
    assert run_script(source).returncode == 0
