"""Tunes a CNN on MNIST with ASHA, on CUDA where there is a GPU, and tests the best checkpoint."""

import argparse

import mnist
import torch

import procpool_tune as pt

EPOCHS = 16


def train(config, data):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images, labels = (torch.as_tensor(array, device=device) for array in data["train"])
    validation = [torch.as_tensor(array, device=device) for array in data["valid"]]
    model = mnist.network(config).to(device)
    optimizer = torch.optim.Adam(model.parameters(), config["lr"])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    if checkpoint := pt.get_checkpoint():
        for name, state in torch.load(checkpoint / "state.pt", device).items():
            parts[name].load_state_dict(state)

    for _ in range(schedule.last_epoch, EPOCHS):
        model.train()
        for batch in torch.randperm(len(labels), device=device).split(config["batch_size"]):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
        folder = pt.new_checkpoint()
        torch.save({name: part.state_dict() for name, part in parts.items()}, folder / "state.pt")
        pt.report(accuracy=mnist.accuracy(model, *validation), checkpoint=folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="download all of MNIST")
    parser.add_argument("--trials", type=int, default=24)
    arguments = parser.parse_args()
    data = mnist.load(arguments.full)
    best = pt.run(
        pt.with_parameters(train, data=data),
        mnist.SPACE,
        mode="max",
        num_samples=arguments.trials,
        search="auto",
        scheduler="asha",
        timeout=1800,
        seed=0,
    ).best
    model = mnist.network(best.config)
    model.load_state_dict(torch.load(best.best_checkpoint / "state.pt", "cpu")["model"])
    print(f"held-out accuracy {mnist.accuracy(model, *map(torch.as_tensor, data['test'])):.3f}")
