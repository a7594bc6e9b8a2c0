"""The run's settings, as a module that the rest of the code imports."""

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EPOCHS = 10
FULL_DATA = False
MODEL = {"channels": 16, "dropout": 0.2}
OPTIMIZER = {"lr": 1e-3, "weight_decay": 1e-2}
