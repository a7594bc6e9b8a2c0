import project.settings

project.settings.EPOCHS = 9


def train(config):
    from project.model import describe
    from project.settings import OPTIONS

    OPTIONS["layers"].append(config["x"])
    return describe()
