from omegaconf import OmegaConf

cfg = OmegaConf.create({"lr": 0.1, "head": {"lr": "${lr}"}})


def train(config):
    cfg.lr *= config["x"]
    return OmegaConf.to_container(cfg, resolve=True)
