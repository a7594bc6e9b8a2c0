from omegaconf import OmegaConf
from project import model, settings

OmegaConf.register_new_resolver("twice", lambda n: 2 * n)
cfg = OmegaConf.create({"base": 1, "width": "${twice:${base}}"})
calls = 0


def train(config):
    global calls
    calls += 1
    cfg.base += config["x"]
    settings.EPOCHS += 1
    return cfg.width, calls, model.describe()
