"""What a searcher is told of a trial."""

import math
from typing import Any, NamedTuple

from ..public import public


class _Observed(NamedTuple):
    trial_id: int
    params: dict[str, Any]
    losses: tuple[float, ...] | None
    step: int = 1
    cut_short: bool = False


@public
class Observation(_Observed):
    """How a trial ended, or how a running one stands, as a searcher learns it.

    Attributes:
        losses: The objectives, signed so that lower is better. None after a failure or a NaN.
        cut_short: A scheduler stopped it for being poor, so `losses` are not those of a full run.
        violations: For each constraint: above 0 if it is broken, and infinite with no value.
        is_related: It is from an earlier sweep with another space, so some `params` are stand-ins,
            and its losses may be on another level. Its id is negative.
    """

    # These are no fields, so that it unpacks into five.
    violations: tuple[float, ...] = ()
    is_related = False

    def _replace(self, **fields: Any) -> "Observation":
        changed = super()._replace(**fields)
        vars(changed).update(vars(self))
        return changed

    @property
    def excess(self) -> float:
        """How far it is outside the constraints. One that was cut short may lack values."""
        return sum(v for v in self.violations if v > 0 and not (self.cut_short and v == math.inf))
