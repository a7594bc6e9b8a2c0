"""The functions that users write a space with.

These functions only record their arguments. `run` checks the arguments later, in describe.py,
because by then an error can name the key that is at fault.
"""

from collections.abc import Callable, Iterable
from typing import Any


class Distribution:
    """One entry of a space that varies between trials, as the user wrote it.

    `kind` is the name of the function that made the entry, and `arguments` are that function's. The
    translations of other libraries' spaces use more forms: a kind that starts with `rounded_` or
    ends with `_whole`, weights after the options of a `choice`, and a dict of inputs after the
    function of a `sample_from`. They may also give a `name`, which replaces the dotted path as the
    name of the dimension. Entries with the same `name` share one value.
    """

    def __init__(self, kind: str, *arguments: Any, name: str | None = None) -> None:
        self.kind = kind
        self.arguments = arguments
        self.name = name

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(map(repr, self.arguments))})"


def uniform(lower: float, upper: float) -> Distribution:
    """Draws a float from `lower` up to, but not including, `upper`."""
    return Distribution("uniform", lower, upper)


def quniform(lower: float, upper: float, q: float) -> Distribution:
    """Draws a multiple of `q` from `lower` to `upper`, both included."""
    return Distribution("quniform", lower, upper, q)


def loguniform(lower: float, upper: float) -> Distribution:
    """Draws a float like `uniform`, with each order of magnitude equally likely.

    The bounds are the values themselves, and not their logarithms.
    """
    return Distribution("loguniform", lower, upper)


def qloguniform(lower: float, upper: float, q: float) -> Distribution:
    """Draws like `loguniform`, and rounds to a multiple of `q`. `upper` is included."""
    return Distribution("qloguniform", lower, upper, q)


def randint(lower: int, upper: int) -> Distribution:
    """Draws an integer from `lower` up to, but not including, `upper`."""
    return Distribution("randint", lower, upper)


def qrandint(lower: int, upper: int, q: int = 1) -> Distribution:
    """Draws an integer multiple of `q`. `upper` is included, unless `q` is 1."""
    return Distribution("qrandint", lower, upper, q)


def lograndint(lower: int, upper: int) -> Distribution:
    """Draws an integer like `randint`, with each order of magnitude equally likely."""
    return Distribution("lograndint", lower, upper)


def qlograndint(lower: int, upper: int, q: int) -> Distribution:
    """Draws like `lograndint`, and rounds to a multiple of `q`. `upper` is included."""
    return Distribution("qlograndint", lower, upper, q)


def randn(mean: float = 0.0, sd: float = 1.0) -> Distribution:
    """Draws a float from a normal distribution."""
    return Distribution("randn", mean, sd)


def qrandn(mean: float, sd: float, q: float) -> Distribution:
    """Draws like `randn`, and rounds to a multiple of `q`."""
    return Distribution("qrandn", mean, sd, q)


def choice(categories: Iterable[object]) -> Distribution:
    """Draws one of the given objects.

    An option may itself be a space. Its entries are then drawn only when that option is chosen.
    """
    return Distribution("choice", _reusable(categories))


def grid_search(values: Iterable[object]) -> Distribution:
    """Runs every one of the given values, for each sample of the rest of the space."""
    return Distribution("grid_search", _reusable(values))


def sample_from(func: Callable[..., object]) -> Distribution:
    """Computes the entry by calling `func`, which takes either no argument or the config."""
    return Distribution("sample_from", func)


def _reusable(options: Iterable[object]) -> Iterable[object]:
    # A generator would be empty the second time that the space is used.
    return list(options) if hasattr(options, "__next__") else options
