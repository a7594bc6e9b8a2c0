"""A space's dimensions in the terms that Optuna and rustuna share."""

import math
from collections.abc import Mapping
from typing import Any

from ..space.dimensions import Dimension, Normal, Options, Rounded
from ..space.space import Space


class Axis:
    """One dimension as a categorical, an integer or a float parameter."""

    def __init__(self, dimension: Dimension) -> None:
        self._dimension = dimension
        self._counts_steps = False
        self._arguments: dict[str, Any]
        if isinstance(dimension, Options):
            self._kind, self._arguments = "categorical", {"choices": list(range(dimension.size))}
        elif isinstance(dimension, Normal | Rounded):
            self._kind, self._arguments = "float", {"low": 0.0, "high": 1.0}
        elif dimension.step not in (None, 1) and not dimension.log:
            self._counts_steps = True
            self._kind, self._arguments = "int", {"low": 0, "high": (dimension.size or 1) - 1}
        else:
            number = int if dimension.step == 1 else float
            bounds = {"low": number(dimension.low), "high": number(dimension.high)}
            self._kind, self._arguments = number.__name__, {**bounds, "log": dimension.log}

    def distribution(self, library: Any) -> Any:
        return getattr(library.distributions, f"{self._kind.title()}Distribution")(
            **self._arguments
        )

    def suggest(self, trial: Any, name: str) -> float:
        dimension = self._dimension
        theirs: float = getattr(trial, f"suggest_{self._kind}")(name, **self._arguments)
        if isinstance(dimension, Options):
            return theirs
        if isinstance(dimension, Normal | Rounded):
            return dimension.at(theirs)
        if dimension.step is None:
            return max(dimension.low, min(theirs, math.nextafter(dimension.high, -math.inf)))
        return dimension.nearest(
            dimension.low + theirs * dimension.step if self._counts_steps else theirs
        )

    def encode(self, value: float) -> float:
        dimension = self._dimension
        if isinstance(dimension, Options):
            return value
        if isinstance(dimension, Normal | Rounded):
            return dimension.position(value)
        value = dimension.nearest(value)
        if self._counts_steps:
            return round((value - dimension.low) / (dimension.step or 1))
        return int(value) if self._kind == "int" else float(value)


class Axes(dict[str, Axis]):
    def __init__(self, space: Space, library: Any) -> None:
        super().__init__({name: Axis(dimension) for name, dimension in space.dimensions.items()})
        self._library = library
        self._distributions = {name: axis.distribution(library) for name, axis in self.items()}

    def encode(self, params: Mapping[str, Any]) -> dict[str, float]:
        return {name: self[name].encode(value) for name, value in params.items() if name in self}

    def finished_trial(self, params: Mapping[str, Any], **outcome: Any) -> Any:
        """The library's record of a trial, for `study.add_trial`."""
        encoded = self.encode(params)
        distributions = {name: self._distributions[name] for name in encoded}
        return self._library.create_trial(params=encoded, distributions=distributions, **outcome)
