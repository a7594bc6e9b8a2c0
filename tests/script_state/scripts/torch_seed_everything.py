import os
import random

import numpy as np
import torch
from PIL import Image
from project.utilities import allow_large_images, seed_everything

seed_everything(1)
allow_large_images()
noise = torch.rand(2)
generator = torch.Generator().manual_seed(2)
rng = np.random.default_rng(3)


def train(config):
    before = os.environ["PROJECT_SEED"], torch.backends.cudnn.deterministic, Image.MAX_IMAGE_PIXELS
    seed_everything(config["x"])
    draws = random.random(), np.random.rand(), torch.rand(1).item()
    return before, draws, noise.tolist(), torch.rand(1, generator=generator).item(), rng.random()
