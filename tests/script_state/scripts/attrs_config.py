import attrs


@attrs.define
class Config:
    lr: float = attrs.field(default=0.1, converter=float, validator=attrs.validators.gt(0))
    layers: list = attrs.Factory(list)


BASE = Config()


def train(config):
    BASE.layers.append(config["x"])
    BASE.lr = str(config["x"])
    return attrs.asdict(attrs.evolve(BASE)), attrs.fields(Config).layers.default is attrs.NOTHING
