from project.model import describe
from project.settings import ARGS, OPTIONS, TAGS, TRAINING


def train(config):
    OPTIONS["lr"] = config["x"]
    OPTIONS["layers"].append(config["x"])
    OPTIONS[f"only in {config['x']}"] = True
    TAGS.add(f"tag {config['x']}")
    ARGS.width *= config["x"]
    TRAINING.schedule.append(config["x"])
    return describe()
