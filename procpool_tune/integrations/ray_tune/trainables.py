"""What a script hands to Ray to be tuned: a function or a class, with its data and resources."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import procpool_tune as pt

from .classes import Stepper, Trainable
from .unsupported import refusal, refuse, refuse_stand_in

_registered: dict[str, Any] = {}


@dataclass
class Wrapped:
    function: Callable[..., Any]
    resources: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any) -> "Wrapped":
        refuse_stand_in(given)
        given = _registered.get(given, given) if isinstance(given, str) else given
        if isinstance(given, type) and issubclass(given, Trainable):
            return cls(Stepper(given))
        if isinstance(given, type) or not callable(given):
            raise NotImplementedError(
                refusal(f"the trainable {given!r}, which is not a function or a Trainable,")
            )
        return given if isinstance(given, cls) else cls(given)

    @property
    def __name__(self) -> str:
        function = self.function
        while isinstance(function, functools.partial):
            function = function.func
        named = function.kind if isinstance(function, Stepper) else function
        return str(getattr(named, "__name__", "trainable")).strip("<>")

    def __call__(self, config: Any, **more: Any) -> Any:
        return self.function(config, **more)


def register_trainable(name: str, trainable: Any) -> None:
    _registered[name] = trainable


def with_parameters(trainable: Any, **parameters: Any) -> Wrapped:
    inner = Wrapped.of(trainable)
    if isinstance(stepper := inner.function, Stepper):
        return replace(
            inner, function=replace(stepper, parameters={**stepper.parameters, **parameters})
        )
    return replace(inner, function=pt.with_parameters(inner.function, **parameters))


def with_resources(trainable: Any, resources: Any) -> Wrapped:
    advice = 'give a dict such as {"cpu": 2, "gpu": 1}'
    refuse("with_resources", advice, resources=not isinstance(resources, Mapping))
    amounts = {name.lower(): amount for name, amount in resources.items()}
    others = {k: v for k, v in amounts.items() if k not in ("cpu", "gpu", "memory")}
    refuse("with_resources", advice, **others)
    return replace(Wrapped.of(trainable), resources=amounts)
