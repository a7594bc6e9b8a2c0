"""Finds the part of the space in which trials fail in one way."""

import bisect
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..text import inert, value_text

Row = Mapping[str, Any]
_FEWEST_FAILURES = 3
_ODD_ONES_OUT = 0.15
_LEAST_FAILURE_RATE = 0.4


class _Condition(NamedTuple):
    text: str
    failures: list[Row]
    successes: list[Row]


def region(
    failures: Sequence[Row], successes: Sequence[Row], chance: float, weight: float
) -> str | None:
    """Such as "all have lr > 0.5". Failures that have no region get one with at most that `chance`.

    `weight` is how many successes each of these stands for, over how many failures each does.
    """
    inside, texts = _Condition("", list(failures), list(successes)), list[str]()
    while len(texts) < 2 and len(inside.failures) >= _FEWEST_FAILURES and inside.successes:
        candidates = list(_conditions(inside.failures, inside.successes))
        best = min(candidates, key=lambda found: _by_chance(found, inside), default=None)
        # A threshold that was fitted to the failures is worth about two that were not.
        if best is None or _by_chance(best, inside) * 2 * len(candidates) > chance:
            break
        inside = best
        texts.append(best.text)
    count = len(inside.failures)
    if not texts or count < _LEAST_FAILURE_RATE * (count + weight * len(inside.successes)):
        return None
    how_many = "all" if count == len(failures) else f"{count / len(failures):.0%}"
    return f"{how_many} have {' and '.join(texts)}"


def _by_chance(part: _Condition, whole: _Condition) -> float:
    """That as many of the failures would be in a region of that size: a hypergeometric tail."""
    failures, trials = len(whole.failures), len(whole.failures) + len(whole.successes)
    inside = len(part.failures) + len(part.successes)
    ways = sum(
        math.comb(inside, count) * math.comb(trials - inside, failures - count)
        for count in range(len(part.failures), failures + 1)
    )
    return ways / math.comb(trials, failures)


def _conditions(failures: list[Row], successes: list[Row]) -> Iterator[_Condition]:
    spare = int(_ODD_ONES_OUT * len(failures))
    for name in dict.fromkeys(name for row in failures for name in row):
        bad, good = ([row for row in rows if name in row] for rows in (failures, successes))
        if len(bad) < len(failures) - spare:
            continue
        if all(type(row[name]) in (int, float) and abs(row[name]) < 1e300 for row in bad + good):
            for sign in (1, -1):
                for left_out in {
                    0,
                    (spare - len(failures) + len(bad)) // 2,
                    spare - len(failures) + len(bad),
                }:
                    yield from _beyond(name, sign, left_out, bad, good)
        else:
            ((text, _),) = Counter(value_text(row[name]) for row in bad).most_common(1)
            bad, good = ([r for r in rows if value_text(r[name]) == text] for rows in (bad, good))
            if len(bad) >= len(failures) - spare and len(good) < len(successes):
                yield _Condition(f"{inert(name)} = {text}", bad, good)


def _beyond(
    name: str, sign: int, left_out: int, bad: list[Row], good: list[Row]
) -> Iterator[_Condition]:
    failing, succeeding = (sorted(sign * row[name] for row in rows) for rows in (bad, good))
    if not (below := bisect.bisect_left(succeeding, failing[left_out])):
        return
    safe = succeeding[below - 1]
    first = failing[bisect.bisect_right(failing, safe)]
    if type(first) is int or failing.count(first) > 1:
        text = f"{'>=' if sign > 0 else '<='} {value_text(sign * first)}"
    else:
        text = f"{'>' if sign > 0 else '<'} {sign * _roundest(safe, first) + 0:.12g}"
    beyond = ([row for row in rows if sign * row[name] > safe] for rows in (bad, good))
    yield _Condition(f"{inert(name)} {text}", *beyond)


def _roundest(low: float, high: float) -> float:
    shorter = (float(f"{(low + high) / 2:.{digits}g}") for digits in range(1, 12))
    return next((number for number in shorter if low <= number < high), low)
