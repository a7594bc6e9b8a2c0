from project.registry import MODELS, create


def train(config):
    import project.zoo  # noqa: F401

    return create("tiny", config["x"]), list(MODELS)
