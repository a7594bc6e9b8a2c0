"""The functions that users write a space with.

They only note their arguments. `run` checks them, since by then it can name the key at fault.
"""

from collections.abc import Callable, Iterable
from typing import Any


class Distribution:
    """One varying entry of a space."""

    def __init__(self, kind: str, *arguments: Any, name: str | None = None) -> None:
        self.kind = kind
        self.arguments = arguments
        self.name = name

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(map(repr, self.arguments))})"


def uniform(lower: float, upper: float) -> Distribution:
    """A float from `lower` up to, and not including, `upper`."""
    return Distribution("uniform", lower, upper)


def quniform(lower: float, upper: float, q: float) -> Distribution:
    """A multiple of `q` from `lower` to `upper`, both included."""
    return Distribution("quniform", lower, upper, q)


def loguniform(lower: float, upper: float) -> Distribution:
    """Like `uniform`, with each order of magnitude equally likely. The bounds are not logs."""
    return Distribution("loguniform", lower, upper)


def qloguniform(lower: float, upper: float, q: float) -> Distribution:
    """`loguniform`, rounded to a multiple of `q`; `upper` is included."""
    return Distribution("qloguniform", lower, upper, q)


def randint(lower: int, upper: int) -> Distribution:
    """An integer from `lower` up to, and not including, `upper`."""
    return Distribution("randint", lower, upper)


def qrandint(lower: int, upper: int, q: int = 1) -> Distribution:
    """An integer multiple of `q`; `upper` is included unless `q` is 1."""
    return Distribution("qrandint", lower, upper, q)


def lograndint(lower: int, upper: int) -> Distribution:
    """Like `randint`, with each order of magnitude equally likely."""
    return Distribution("lograndint", lower, upper)


def qlograndint(lower: int, upper: int, q: int) -> Distribution:
    """`lograndint`, rounded to a multiple of `q`; `upper` is included."""
    return Distribution("qlograndint", lower, upper, q)


def randn(mean: float = 0.0, sd: float = 1.0) -> Distribution:
    """A normally distributed float."""
    return Distribution("randn", mean, sd)


def qrandn(mean: float, sd: float, q: float) -> Distribution:
    """`randn`, rounded to a multiple of `q`."""
    return Distribution("qrandn", mean, sd, q)


def choice(categories: Iterable[Any]) -> Distribution:
    """One of the given objects. An option that is a space counts only when it is chosen."""
    return Distribution("choice", _kept(categories))


def grid_search(values: Iterable[Any]) -> Distribution:
    """Every one of the given values, for each draw of the rest of the space."""
    return Distribution("grid_search", _kept(values))


def sample_from(func: Callable[..., Any]) -> Distribution:
    """The result of a function of nothing, or of the rest of the config."""
    return Distribution("sample_from", func)


def _kept(options: Iterable[Any]) -> Iterable[Any]:
    # A generator would be empty the second time that the space is used.
    return list(options) if hasattr(options, "__next__") else options
