import pydantic


class Optimizer(pydantic.BaseModel):
    lr: float = pydantic.Field(0.1, gt=0)


class Config(pydantic.BaseModel):
    optimizer: Optimizer = Optimizer()
    layers: list[int] = []

    @pydantic.field_validator("layers")
    @classmethod
    def in_order(cls, layers):
        return sorted(layers)


BASE = Config(layers=[2, 1])


def train(config):
    BASE.layers.append(config["x"])
    made = Config(optimizer={"lr": str(config["x"])}, layers=BASE.layers[::-1])
    return made.model_dump(), isinstance(made.optimizer, Optimizer), Config.model_json_schema()
