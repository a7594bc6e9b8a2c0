import multiprocessing
import os

from omegaconf import OmegaConf
from project import model, settings

OmegaConf.register_new_resolver("twice", lambda n: 2 * n)
cfg = OmegaConf.create({"base": 1, "width": "${twice:${base}}"})
calls = 0
multiprocessing.set_start_method("spawn")
os.environ["TAG"] = os.environ.get("TAG", "") + "x"


def train(config):
    global calls
    calls += 1
    cfg.base += config["x"]
    settings.EPOCHS += 1
    return cfg.width, calls, model.describe(), os.environ["TAG"]
