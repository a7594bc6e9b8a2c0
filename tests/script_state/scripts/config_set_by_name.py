from project import model, settings


def train(config):
    for name, value in {"EPOCHS": config["x"], f"EXTRA_{config['x']}": 1}.items():
        setattr(settings, name, value)
    return model.describe(), [name for name in vars(settings) if name.startswith("EXTRA")]
