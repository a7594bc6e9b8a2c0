from project import model, settings


def train(config):
    settings.EPOCHS += config["x"]
    settings.Defaults.momentum /= config["x"]
    settings.OPTIONS["optimizer"]["name"] += "!"
    with settings.LOCK:
        return model.describe()
