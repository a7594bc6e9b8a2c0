"""The model and its optimizer, built from the settings."""

import torch
from settings import DEVICE, MODEL, OPTIMIZER
from torch import nn
from torchvision.ops import Conv2dNormActivation


def build():
    width = MODEL["channels"]
    model = nn.Sequential(
        Conv2dNormActivation(1, width, 5, stride=2),
        Conv2dNormActivation(width, 2 * width, 3, stride=2),
        nn.Flatten(),
        nn.Dropout(MODEL["dropout"]),
        nn.Linear(2 * width * 7 * 7, 10),
    ).to(DEVICE)
    return model, torch.optim.AdamW(model.parameters(), **OPTIMIZER)
