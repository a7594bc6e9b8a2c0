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
    """Draw a float from `lower` up to, but not including, `upper`.

    Args:
        lower: The smallest value.
        upper: The bound that every value is below.

    Examples:
        ```python
        space = {"dropout": pt.uniform(0.0, 0.5)}
        ```
    """
    return Distribution("uniform", lower, upper)


def quniform(lower: float, upper: float, q: float) -> Distribution:
    """Draw a multiple of `q` from `lower` to `upper`, both included.

    Args:
        lower: The lower bound.
        upper: The upper bound.
        q: The gap between one value and the next.

    Examples:
        ```python
        space = {"dropout": pt.quniform(0.0, 0.3, 0.1)}  # 0.0, 0.1, 0.2 or 0.3
        ```
    """
    return Distribution("quniform", lower, upper, q)


def loguniform(lower: float, upper: float) -> Distribution:
    """Draw a float so that each order of magnitude is equally likely, as suits a learning rate.

    Args:
        lower: The smallest value, which must be above 0. Give the value, and not its logarithm.
        upper: The bound that every value is below.

    Examples:
        ```python
        space = {"lr": pt.loguniform(1e-5, 1e-1)}
        ```
    """
    return Distribution("loguniform", lower, upper)


def qloguniform(lower: float, upper: float, q: float) -> Distribution:
    """Draw a multiple of `q`, so that each order of magnitude is about equally likely.

    Args:
        lower: The lower bound, which must be above 0. Give the value, and not its logarithm.
        upper: The upper bound, which is included.
        q: The gap between one value and the next.

    Examples:
        ```python
        space = {"lr": pt.qloguniform(1e-4, 1e-1, 1e-4)}
        ```
    """
    return Distribution("qloguniform", lower, upper, q)


def randint(lower: int, upper: int) -> Distribution:
    """Draw an integer from `lower` up to, but not including, `upper`.

    Args:
        lower: The smallest value.
        upper: One more than the largest value.

    Examples:
        ```python
        space = {"layers": pt.randint(1, 5)}  # 1, 2, 3 or 4
        ```
    """
    return Distribution("randint", lower, upper)


def qrandint(lower: int, upper: int, q: int = 1) -> Distribution:
    """Draw an integer that is a multiple of `q`.

    Args:
        lower: The lower bound, which is included.
        upper: The upper bound. It is included, unless `q` is 1.
        q: The gap between one value and the next. With 1, this is the same as `randint`.

    Examples:
        ```python
        space = {"width": pt.qrandint(32, 128, 32)}  # 32, 64, 96 or 128
        ```
    """
    return Distribution("qrandint", lower, upper, q)


def lograndint(lower: int, upper: int) -> Distribution:
    """Draw an integer so that each order of magnitude is equally likely.

    Args:
        lower: The smallest value, which must be above 0. Give the value, and not its logarithm.
        upper: One more than the largest value.

    Examples:
        ```python
        space = {"trees": pt.lograndint(10, 1000)}
        ```
    """
    return Distribution("lograndint", lower, upper)


def qlograndint(lower: int, upper: int, q: int) -> Distribution:
    """Draw an integer multiple of `q`, so that each order of magnitude is about equally likely.

    Args:
        lower: The lower bound, which must be above 0. Give the value, and not its logarithm.
        upper: The upper bound, which is included.
        q: The gap between one value and the next.

    Examples:
        ```python
        space = {"batch_size": pt.qlograndint(8, 512, 8)}
        ```
    """
    return Distribution("qlograndint", lower, upper, q)


def randn(mean: float = 0.0, sd: float = 1.0) -> Distribution:
    """Draw a float from a normal distribution.

    Args:
        mean: The distribution's mean.
        sd: Its standard deviation.

    Examples:
        ```python
        space = {"bias": pt.randn(0.0, 0.1)}
        ```
    """
    return Distribution("randn", mean, sd)


def qrandn(mean: float, sd: float, q: float) -> Distribution:
    """Draw from a normal distribution, and round the value to a multiple of `q`.

    Args:
        mean: The distribution's mean.
        sd: Its standard deviation.
        q: The gap between one value and the next.

    Examples:
        ```python
        space = {"shift": pt.qrandn(0.0, 2.0, 0.5)}
        ```
    """
    return Distribution("qrandn", mean, sd, q)


def choice(categories: Iterable[object]) -> Distribution:
    """Draw one of the given options.

    Args:
        categories: The options, which may be any objects. An option may itself be a space. Its
            entries are then drawn only when that option is chosen.

    Examples:
        ```python
        space = {
            "activation": pt.choice(["relu", "gelu"]),
            "optimizer": pt.choice([
                {"name": "adam"},
                {"name": "sgd", "momentum": pt.uniform(0.5, 0.99)},
            ]),
        }
        ```
    """
    return Distribution("choice", _reusable(categories))


def grid_search(values: Iterable[object]) -> Distribution:
    """Run every one of the given values, for each sample of the rest of the space.

    With several `grid_search` entries, every combination of their values runs. The number of trials
    is the number of combinations times `num_samples`.

    Args:
        values: The values, which may be any objects.

    Examples:
        ```python
        # Each sample is six trials.
        space = {"layers": pt.grid_search([1, 2, 3]), "bias": pt.grid_search([True, False])}
        ```
    """
    return Distribution("grid_search", _reusable(values))


def sample_from(func: Callable[..., object]) -> Distribution:
    """Compute an entry of the config by calling a function.

    The function runs in the process that called `run`. The global generators of `random` and numpy
    are seeded for the call, so your other threads should not draw from them meanwhile.

    Args:
        func: A function that takes the config, or takes no argument. It returns the entry's value.
            If it returns a distribution such as `uniform`, a value is drawn from that.

    Examples:
        ```python
        space = {
            "width": pt.choice([64, 128]),
            "hidden": pt.sample_from(lambda config: 4 * config["width"]),
        }
        ```
    """
    return Distribution("sample_from", func)


def _reusable(options: Iterable[object]) -> Iterable[object]:
    # A generator would be empty the second time that the space is used.
    return list(options) if hasattr(options, "__next__") else options
