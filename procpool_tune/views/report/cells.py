"""Turns users' names and values into the cells and the text that the report shows."""

import math
from collections.abc import Container, Iterable, Iterator

from ...space.values import Label, flatten
from ..table import CONFIG
from ..text import escape_controls, value_text

_MOST_LIST_ITEMS = 16


def spread_lists(
    cells: Iterable[tuple[str, object]], space_columns: set[str]
) -> Iterator[tuple[str, object]]:
    """Give each item of a list in the space a column of its own.

    This also turns a config's None into "None", since there it is a value and not a blank.
    """
    for name, value in cells:
        if (
            (type(value) is list or type(value) is tuple)
            and f"{name}.0" in space_columns
            and len(value) <= _MOST_LIST_ITEMS
        ):
            yield from spread_lists(
                flatten(dict(enumerate(value)), f"{name}.").items(), space_columns
            )
        else:
            yield name, "None" if value is None and name.startswith(CONFIG) else value


class _Source(str):
    """Text that `repr` shows as it is, without quotes."""

    __slots__ = ()
    __repr__ = str.__str__


def pasteable(config: object) -> str:
    """Return a config as Python source, for the user to paste into a script."""
    return escape_controls(repr(_as_source(config)))


def _as_source(value: object) -> object:
    if type(value) is dict:
        return {key: _as_source(item) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_as_source, value))
    if type(value) is float and not math.isfinite(value):
        return _Source(f"float('{value}')")
    # A label stands for an object. In quotes it would paste without complaint, as a mere string.
    return _Source(f"<{value}>") if isinstance(value, Label) else value


def column_for(metric: str, columns: Container[str]) -> str:
    """Return a metric's name in the table, where it may be prefixed, or nested with dots."""
    spellings = (f"metrics/{metric}", metric, metric.replace("/", "."))
    return escape_controls(next((name for name in spellings if name in columns), metric))


def cell(value: object) -> object:
    """Keep a number that JSON and JavaScript can hold. Anything else becomes one short line."""
    if value is None or ((type(value) is int or type(value) is float) and abs(value) < 1e308):
        return value
    return value_text(value.partition("\n")[0] if isinstance(value, str) else value, 120)
