"""The MNIST sweep with Lightning."""

import argparse

import lightning
import mnist
import torch
from torch.utils.data import DataLoader, TensorDataset

import procpool_tune as pt
from procpool_tune.integrations.lightning import ReportCallback, checkpoint_file

EPOCHS = 16


class Classifier(lightning.LightningModule):
    def __init__(self, config):
        super().__init__()
        self.save_hyperparameters()
        self.network = mnist.network(config)

    def training_step(self, batch):
        images, labels = batch
        return torch.nn.functional.cross_entropy(self.network(images), labels)

    def validation_step(self, batch):
        self.log("accuracy", mnist.accuracy(self.network, *batch))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), self.hparams.config["lr"])
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)]


def train(config, data):
    sets = {name: TensorDataset(*map(torch.as_tensor, arrays)) for name, arrays in data.items()}
    trainer = lightning.Trainer(
        max_epochs=EPOCHS,
        callbacks=[ReportCallback(checkpoint=True)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(
        Classifier(config),
        DataLoader(sets["train"], config["batch_size"], shuffle=True),
        DataLoader(sets["valid"], 500),
        ckpt_path=checkpoint_file(),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="download all of MNIST")
    parser.add_argument("--trials", type=int, default=24)
    arguments = parser.parse_args()
    data = mnist.load(arguments.full)
    best = pt.run(
        pt.with_parameters(train, data=data),
        mnist.SPACE,
        metric="accuracy",
        mode="max",
        num_samples=arguments.trials,
        search="auto",
        scheduler="asha",
        timeout=1800,
        seed=0,
    ).best
    model = Classifier.load_from_checkpoint(checkpoint_file(best.best_checkpoint), "cpu").network
    print(f"held-out accuracy {mnist.accuracy(model, *map(torch.as_tensor, data['test'])):.3f}")
