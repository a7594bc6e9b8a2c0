import os
import random

import numpy as np
import torch
from PIL import Image


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    os.environ["PROJECT_SEED"] = str(seed)
    torch.backends.cudnn.deterministic = True


def allow_large_images():
    Image.MAX_IMAGE_PIXELS = None
