import dataclasses
from dataclasses import KW_ONLY, InitVar, dataclass, field
from typing import ClassVar


@dataclass(frozen=True, slots=True)
class Optimizer:
    lr: float = 0.1


@dataclass
class Config:
    optimizer: Optimizer = field(default_factory=Optimizer)
    layers: list[int] = field(default_factory=list, metadata={"help": "widths"})
    made: ClassVar[int] = 0
    _: KW_ONLY
    scale: InitVar[int] = 1

    def __post_init__(self, scale):
        Config.made += scale


CONFIG = Config(layers=[4])


def train(config):
    CONFIG.layers.append(config["x"])
    changed = dataclasses.replace(CONFIG, optimizer=Optimizer(config["x"]), scale=2)
    unset = [f.default is dataclasses.MISSING for f in dataclasses.fields(Config)]
    return dataclasses.asdict(changed), Config.made, unset
