"""Any Optuna sampler as a searcher."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from ..model.errors import needs_extra
from ..model.objective import Observation
from ..public import public
from ..space.space import Params, Space
from .studies import StudySearcher, require_numbers


@public
class OptunaSearcher(StudySearcher):
    """Searches with an Optuna sampler: by default its TPE, seeded by the sweep.

    A sampler that is given keeps its own seed. It sees each dimension under its dotted name, a
    choice as an index, a trial that was cut short as pruned, and a failure as an infinite loss.
    """

    def __init__(self, sampler: Any = None) -> None:
        with needs_extra("OptunaSearcher", "optuna"):
            import optuna
        if not isinstance(sampler, optuna.samplers.BaseSampler | None):
            raise TypeError(f"sampler must be an instance of an Optuna sampler, not {sampler!r}")
        self.sampler = sampler

    def setup(self, space: Space, objectives: int, seed: int) -> None:
        import optuna

        if isinstance(self.sampler, optuna.samplers.CmaEsSampler):
            require_numbers("Optuna's CmaEsSampler", space, objectives)
        self._exhausted = False
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            sampler = self.sampler or optuna.samplers.TPESampler(seed=seed)
            self._open(space, objectives, optuna, sampler)
        finally:
            optuna.logging.set_verbosity(verbosity)

    def ask(self, trial_id: int, fixed: Mapping[str, Any]) -> Params | None:
        return None if self._exhausted else super().ask(trial_id, fixed)

    def _withdraw(self, trial_id: int) -> None:
        with self._noticing_exhaustion():
            super()._withdraw(trial_id)

    def _finish(self, trial: Any, observation: Observation) -> None:
        with self._noticing_exhaustion():
            if (loss := self._pruned_at(observation)) is None:
                self._study.tell(trial, self._losses(observation))
            else:
                trial.report(loss, observation.step)
                self._study.tell(trial, state=self._states.PRUNED)

    def _adopt(self, observation: Observation) -> None:
        outcome: dict[str, Any] = {"values": self._losses(observation)}
        if (loss := self._pruned_at(observation)) is not None:
            outcome = {
                "state": self._states.PRUNED,
                "intermediate_values": {observation.step: loss},
            }
        self._study.add_trial(self._axes.finished_trial(observation.params, **outcome))

    def _pruned_at(self, observation: Observation) -> float | None:
        pruned = observation.cut_short and self._objectives == 1 and not observation.excess
        return observation.losses[0] if pruned and observation.losses else None

    def _losses(self, observation: Observation) -> list[float]:
        if observation.losses is None or observation.cut_short or observation.excess:
            return [math.inf] * self._objectives
        return [float(loss) for loss in observation.losses]

    @contextlib.contextmanager
    def _noticing_exhaustion(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            # A sampler with nothing left calls `Study.stop`, which raises outside `optimize`.
            if "Study.stop" not in str(error):
                raise
            self._exhausted = True
