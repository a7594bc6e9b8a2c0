"""Turns a sweep file's `parameters` into a space.

A file that was written for W&B must search the same values here, so each distribution keeps W&B's
meaning, even where that surprises. For example, the bounds of `log_uniform` are logarithms. Where a
file seems to have fallen into such a trap, this warns and does not guess.
"""

import functools
import math
from collections.abc import Mapping

from ...model import checks
from ...space.dimensions import multiple
from ...space.distributions import Distribution
from ...space.space import Space
from .conditions import with_conditions
from .yaml_reader import Entry

_BOUNDS, _NORMAL, _BETA = ("min", "max"), ("mu", "sigma"), ("a", "b")
_NUMERIC = {
    "uniform": _BOUNDS,
    "log_uniform": _BOUNDS,
    "log_uniform_values": _BOUNDS,
    "normal": _NORMAL,
    "log_normal": _NORMAL,
    "beta": _BETA,
}
_KEYS: dict[str, tuple[str, ...]] = {
    "constant": ("value",),
    "categorical": ("values", "probabilities"),
    "categorical_w_probabilities": ("values", "probabilities"),
    "int_uniform": _BOUNDS,
    "inv_log_uniform": _BOUNDS,
    "inv_log_uniform_values": _BOUNDS,
    **_NUMERIC,
    **{f"q_{name}": (*keys, "q") for name, keys in _NUMERIC.items()},
}
"""The keys that each of W&B's distributions takes."""
_DEFAULTS = {"mu": 0, "sigma": 1, "a": 1, "b": 1, "q": 1}
_COMMENT_KEYS = ("desc", "description")
_ALL_KEYS = dict.fromkeys(
    ["values", *sum(_KEYS.values(), ()), "distribution", "parameters", "when", *_COMMENT_KEYS]
)
_LONGEST_GRID = 100_000


def space_of(parameters: Entry, is_grid: bool) -> object:
    return with_conditions(_group(parameters, is_grid), parameters)


def _group(parameters: Entry, is_grid: bool) -> dict[str, object]:
    return {name: _parameter(parameters[name], is_grid) for name in parameters.section().value}


def _parameter(entry: Entry, is_grid: bool) -> object:
    if not isinstance(entry.value, dict):
        key = "values" if isinstance(entry.value, list) else "value"
        raise entry.error(f"write it as `{key}: ...`, on a line under its name")
    if "parameters" in entry.section(_ALL_KEYS):
        _allow_only(entry, ("parameters",), "a group of parameters")
        return _group(entry["parameters"], is_grid)
    kind = (
        entry["distribution"].one_of(_KEYS)
        if "distribution" in entry
        else _implied_distribution(entry)
    )
    _allow_only(entry, (*_KEYS[kind], "distribution"), f"the distribution {kind}")
    for key in _KEYS[kind]:
        if key not in entry and key not in (*_DEFAULTS, "probabilities"):
            raise entry.error(f"the distribution {kind} needs `{key}`")
    if kind == "constant":
        return entry["value"].value
    if kind.startswith("categorical"):
        return _categorical(entry, is_grid)
    numbers = [_number(entry, key) for key in _KEYS[kind]]
    if _KEYS[kind][:2] == _BOUNDS and numbers[0] > numbers[1]:
        raise entry["min"].error("it is above `max`; swap them")
    if is_grid:
        return Distribution("grid_search", _grid_values(entry, kind, numbers))
    drawn = _numeric(entry, kind, numbers)
    try:
        Space.of({"": drawn})
    except (TypeError, ValueError) as error:
        raise entry.error(str(error).partition("): ")[2]) from None
    return drawn


def _implied_distribution(entry: Entry) -> str:
    """Return the distribution of a parameter that names none, by the keys that it has."""
    if "value" in entry or "values" in entry:
        return "constant" if "value" in entry else "categorical"
    if not any(key in entry for key in _BOUNDS):
        raise entry.error("it needs `value`, `values`, or `min` and `max`")
    return "int_uniform" if all(type(entry.get(key)) is int for key in _BOUNDS) else "uniform"


def _allow_only(entry: Entry, keys: tuple[str, ...], what: str) -> None:
    for key in entry.value:
        if key not in (*keys, "when", *_COMMENT_KEYS):
            fix = "or name a q_ distribution" if key == "q" else "or change the others"
            raise entry[key].error(f"{what} takes no `{key}`; remove it, {fix}")


def _number(entry: Entry, key: str) -> float:
    value: float = entry.get(key, _DEFAULTS.get(key))
    if type(value) not in (int, float) or not -1e300 < value < 1e300:
        fix = "; write it with a decimal point, and with no quotes" * isinstance(value, str)
        raise entry[key].error(f"{value!r:.100} is not a finite number{fix}")
    if key in ("q", "sigma", "a", "b") and value <= 0:
        raise entry[key].error("it must be above 0")
    return value


def _categorical(entry: Entry, is_grid: bool) -> Distribution:
    values = entry.get("values")
    if not isinstance(values, list) or not values:
        raise entry["values"].error(f"expected a list, such as [1, 2], not {values!r:.100}")
    if any(isinstance(v, str) and v.startswith("(") and ")" not in v for v in values):
        entry["values"].warn(
            "YAML has no tuples, so it has cut this at every comma, into pieces of text; "
            "write each as a list, as in [[64, 64], [128, 128]]"
        )
    if "probabilities" not in entry:
        # A repeat doubles a value's odds in a draw, but is one cell of a grid.
        once = list({repr(value): value for value in values}.values())
        return Distribution("grid_search", once) if is_grid else Distribution("choice", values)
    odds = entry["probabilities"]
    if is_grid:
        raise odds.error("a grid runs every value; remove this, or use `method: random`")
    if not isinstance(odds.value, list) or len(odds.value) != len(values):
        raise odds.error(f"give one for each of the {len(values)} values")
    with odds.locating_errors():
        weights = [checks.number("each", weight) for weight in odds.value]
    if min(weights) < 0 or not math.isclose(sum(weights), 1, abs_tol=0.02):
        raise odds.error(f"none may be negative, and they must add up to 1, not {sum(weights):g}")
    possible = [pair for pair in zip(values, weights, strict=True) if pair[1]]
    return Distribution("choice", *map(list, zip(*possible, strict=True)))


def _grid_values(entry: Entry, kind: str, numbers: list[float]) -> list[float]:
    if kind not in ("int_uniform", "q_uniform"):
        raise entry.error(f"a grid cannot cover {kind}; list its `values`, or use `method: random`")
    low, high, step = [*(_whole(entry, numbers) if kind == "int_uniform" else numbers), 1][:3]
    if (count := math.floor((high - low) / step + 1e-9) + 1) > _LONGEST_GRID:
        raise entry.error(f"a grid takes at most {_LONGEST_GRID:,} values; use `method: random`")
    if kind == "q_uniform" and math.isclose(low + (count - 1) * step, high):
        entry["max"].warn("the grid includes it, though W&B's does not; lower it to leave it out")
    values = (low + n * step for n in range(count))
    return [value if type(value) is int else float(f"{value:.12g}") for value in values]


def _whole(entry: Entry, bounds: list[float]) -> list[int]:
    if any(bound != int(bound) for bound in bounds):
        raise entry.error("int_uniform needs whole numbers; use `distribution: uniform`")
    return list(map(int, bounds))


def _numeric(entry: Entry, kind: str, numbers: list[float]) -> Distribution:
    first, second, *step = numbers
    whole = "_whole" if step and type(step[0]) is int else ""
    if kind == "int_uniform":
        low, high = _whole(entry, numbers)
        return Distribution("randint", low, high + 1)
    if kind.endswith("beta"):
        position = {"position": Distribution("uniform", 0, 1)}
        return Distribution("sample_from", functools.partial(_beta, numbers), position)
    log = "log" if "log" in kind else ""
    if kind.endswith("normal"):
        return Distribution(f"{log}randn{whole}", *numbers)
    if kind.endswith("log_uniform"):
        first, second = _from_logarithms(entry, kind, first, second)
    if step:
        return Distribution(f"rounded_{log}uniform{whole}", first, second, *step)
    return Distribution(f"{log}uniform", first, second)


def _from_logarithms(entry: Entry, kind: str, low: float, high: float) -> tuple[float, float]:
    """Return the bounds whose logarithms the file gives. Warn if they look like the bounds."""
    fix = f"if `min` and `max` are the values themselves, write {kind}_values"
    if max(abs(low), abs(high)) > 700:
        raise entry.error(f"{kind} takes logarithms, and these are too large; {fix}")
    sign = -1 if kind.startswith("inv") else 1
    least, most = sorted(math.exp(sign * bound) for bound in (low, high))
    if low > 0 and (low < 1 or high >= 10):
        entry.warn(f"{kind} takes logarithms, so it draws from {least:.6g} to {most:.6g}; {fix}")
    return least, most


def _beta(numbers: list[float], inputs: Mapping[str, float]) -> float:
    """Draw from a beta distribution by its inverse CDF, so that searchers see a uniform number."""
    from scipy.special import betaincinv

    a, b, *step = numbers
    value = float(betaincinv(a, b, inputs["position"]))
    return multiple(round(value / step[0]), step[0]) if step else value
