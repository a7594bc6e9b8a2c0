"""What a sweep optimises: its objectives, the constraints on them, and what a searcher is told.

Everything that compares trials does so by losses. A loss is an objective's value, signed so that
lower is better, which spares schedulers and searchers from knowing about `mode`. A missing value
gives None, and one that is not a finite number gives infinity, so a NaN can never win a comparison.

The user need not name a metric. The objective is then inferred from what the trials give, and may
change as more is seen: a returned number comes first, then the "loss" of a hyperopt result, and
then the only name that has been reported.
"""

import math
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import limits
from ..moved import with_new_names
from ..public import public
from .checks import whole
from .metrics import RETURNED, STEP, names_in, value_at
from .records import Header, Metrics, RankBy

_MOST_CONSTRAINTS = 16
_LONGEST_MEAN = 1_000
_EXAMPLE = 'such as ["latency <= 5"]'

_LARGEST = sys.float_info.max


class Constraint(NamedTuple):
    """A bound on one metric, which a trial must keep in order to be the best."""

    name: str
    sign: int
    """This is 1 for an upper bound, and -1 for a lower one."""
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Constraint":
        found = re.fullmatch(r"([^<>=]+)([<>])=([^<>=]+)", text)
        try:
            bound = float(found[3]) if found else math.nan
        except ValueError:
            bound = math.nan
        if not (found and found[1].strip() and math.isfinite(bound)):
            raise ValueError(
                f"constraints: {text!r:.200} must be one metric's name, <= or >=, and one number, "
                f"{_EXAMPLE}"
            )
        return cls(found[1].strip(), 1 if found[2] == "<" else -1, bound)

    def violation(self, metrics: Metrics) -> float:
        """Return how far the metric is past the bound, as a multiple of the bound's size.

        The result is above 0 if the constraint is broken, and infinite if there is no finite value.
        """
        value = value_at(metrics, self.name)
        if not (isinstance(value, int | float) and abs(value) <= sys.float_info.max):
            return math.inf
        return self.sign * (value - self.bound) / (abs(self.bound) or 1)

    def __str__(self) -> str:
        return f"{self.name} {'<=' if self.sign > 0 else '>='} {self.bound:.15g}"


def checked_constraints(given: object) -> list[str]:
    """Return the constraints in one spelling, so that a resumed sweep can compare them."""
    texts = [given] if isinstance(given, str) else [] if given is None else given
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"constraints must be a list of strings, {_EXAMPLE}, not {given!r:.200}")
    if len(texts) > _MOST_CONSTRAINTS:
        raise ValueError(
            f"constraints may have at most {_MOST_CONSTRAINTS} entries, not {len(texts)}"
        )
    return [str(Constraint.parse(text)) for text in texts]


@public
class MeanOfLast:
    """For `rank_by`: ranks each trial by the mean of its last `n` values of the objective.

    It suits a noisy objective, such as an episode's reward. A trial with fewer than `n` values is
    ranked by the mean of those that it has. It needs a single objective.

    Args:
        n: How many values to average, from 1 to 1,000.

    Raises:
        ValueError: `n` is outside that range.

    Examples:
        ```python
        import random

        def train(config):
            for episode in range(20):
                pt.report(reward=config["x"] + random.gauss(0, 1))

        space = {"x": pt.uniform(0, 1)}
        pt.run(train, space, metric="reward", mode="max", num_samples=4, rank_by=pt.MeanOfLast(5))
        ```
    """

    def __init__(self, n: int) -> None:
        self.n = whole("MeanOfLast's n", n, 1)
        if self.n > _LONGEST_MEAN:
            raise ValueError(
                f"MeanOfLast's n must be at most {_LONGEST_MEAN:,}, not {n}; report less often"
            )

    def __repr__(self) -> str:
        return f"MeanOfLast({self.n})"


class Objective:
    """The metrics to optimise, whether named or inferred, with their modes and the constraints."""

    def __init__(
        self,
        metrics: list[str],
        modes: list[str],
        rank_by: RankBy = "last",
        constraints: Sequence[str] = (),
        step_by: str | None = STEP,
    ) -> None:
        self.ranks_by_best = rank_by == "best"
        self.mean_of_last = 0 if isinstance(rank_by, str) else rank_by["mean_of_last"]
        """How many of a trial's last values are averaged to rank it, or 0."""
        self.step_by = step_by
        """The scale of a trial's progress. progress.py explains the three kinds."""
        self.counter = None if step_by == STEP else step_by
        """The name of the trials' own counter, if `step_by` is one."""
        self.constraints = tuple(map(Constraint.parse, constraints))
        self.constrained = tuple(constraint.name for constraint in self.constraints)
        self.named = tuple(metrics)
        self.modes = tuple(modes)
        self.metrics = self.named
        """The objectives' names. This is empty while none is named and none can be inferred."""
        self.seen: dict[str, None] = {}
        """The names that trials have reported, as an ordered set of bounded size."""
        self._signs = [1 if mode == "min" else -1 for mode in modes]
        self._returns_number = self._returns_hyperopt_dict = False

    @classmethod
    def of(cls, header: Header) -> "Objective":
        """Return a sweep's objective. A header from before an option existed has its old rule."""
        return cls(
            header["metrics"],
            header["modes"],
            header.get("rank_by", "last"),
            header.get("constraints", ()),
            header.get("step_by", STEP),
        )

    def __setstate__(self, state: dict[str, object]) -> None:
        # A pickle from f47d4ea lacks what was added since, such as constraints.
        state = with_new_names(state, _is_hyperopt_s="_returns_hyperopt_dict")
        vars(self).update(vars(Objective([], [])) | state)

    def notice(self, metrics: Metrics, returned_number: bool = False) -> None:
        """Learn which names the trials report, and infer the objective if none is named."""
        if metrics.keys() <= self.seen.keys() and self._returns_number >= returned_number:
            return
        if len(self.seen) < limits.METRIC_NAMES:
            self.seen.update(dict.fromkeys(names_in(metrics)))
        self._returns_number |= returned_number
        self._returns_hyperopt_dict |= "loss" in metrics and metrics.get("status") in ("ok", "fail")
        if not self.named:
            self.metrics = self._inferred()

    def has_seen(self, name: str) -> bool:
        spelt_alike = (seen.replace("/", ".") == name.replace("/", ".") for seen in self.seen)
        return name in self.seen or ("/" in name and any(spelt_alike))

    def _inferred(self) -> tuple[str, ...]:
        if self._returns_number:
            return (RETURNED,)
        if self._returns_hyperopt_dict:
            return ("loss",)
        return tuple(self.seen) if len(self.seen) == 1 else ()

    def loss(self, metrics: Metrics, index: int = 0) -> float | None:
        """Return one objective's value, signed so that lower is better.

        The result is None if the value is missing, and infinity if it is not a finite number.
        """
        return self.signed(value_at(metrics, self.metrics[index]), index) if self.metrics else None

    def signed(self, value: object, index: int = 0) -> float | None:
        """Return the loss for a bare value of one objective."""
        if value is None:
            return None
        if isinstance(value, int | float) and -_LARGEST <= value <= _LARGEST:
            return self._signs[index] * value
        return math.inf

    def losses(self, metrics: Metrics) -> tuple[float, ...] | None:
        """Return every objective's loss, or None unless all are finite."""
        losses = []
        for index in range(len(self.modes)):
            loss = self.loss(metrics, index)
            if loss is None or loss == math.inf:
                return None
            losses.append(loss)
        return tuple(losses)

    def violations(self, metrics: Metrics) -> tuple[float, ...]:
        return tuple(constraint.violation(metrics) for constraint in self.constraints)

    def allows(self, metrics: Metrics) -> bool:
        """Return whether every constraint has a value, and is kept."""
        return not self.constraints or max(self.violations(metrics)) <= 0

    def is_broken_by(self, metrics: Metrics) -> bool:
        """Return whether a constraint is broken. A missing value may yet come, and breaks none."""
        return bool(self.constraints) and any(0 < v < math.inf for v in self.violations(metrics))

    def names_seen(self) -> str:
        """Return the reported names, as text for a message."""
        return limits.shorten(", ".join(map(repr, self.seen)), 500) or "none"


class _Observed(NamedTuple):
    """The fields of `Observation`, whose other attributes a named tuple itself could not hold."""

    trial_id: int
    params: dict[str, Any]
    losses: tuple[float, ...] | None
    step: int = 1
    cut_short: bool = False


@public
class Observation(_Observed):
    """What a `Searcher` is told about a trial that has ended, or one that is still running.

    Attributes:
        trial_id (int): The trial's id.
        params (dict): The value of each dimension, by name, in the form that `Searcher.ask`
            returns.
        losses (tuple | None): The value of each objective, negated if its mode is `"max"`, so that
            lower is always better. It is None if the trial failed or gave no finite value.
        step (int): The trial's `progress`, rounded up to a whole number.
        cut_short (bool): Whether a scheduler stopped the trial for being poor, or has paused it. If
            so, `losses` are not those of a full run.
        violations: A number for each of the sweep's constraints. It is above 0 if the constraint is
            broken, and infinite if the trial has no value for that metric.
        is_related: Whether the trial is from an earlier sweep in `learn_from`, and only guides the
            searcher. Some of its `params` may then be stand-ins, and its losses may not be
            comparable with this sweep's. Its id is negative.

    Examples:
        ```python
        observation = pt.Observation(trial_id=0, params={"lr": 0.01}, losses=(0.25,))
        if observation.losses is not None and not observation.cut_short:
            print(observation.params, observation.losses[0])
        ```
    """

    # These two are attributes and not fields, because users' searchers unpack five values.
    violations: tuple[float, ...] = ()
    is_related = False

    def _replace(self, **fields: Any) -> "Observation":
        changed = super()._replace(**fields)
        vars(changed).update(vars(self))
        return changed

    @property
    def excess(self) -> float:
        """How far the trial is outside the constraints in total, or 0 if it meets them all.

        A missing value counts as infinitely far, unless the trial was cut short.
        """
        return sum(v for v in self.violations if v > 0 and not (self.cut_short and v == math.inf))
