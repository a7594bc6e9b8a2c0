"""What is worth knowing of a sweep's finished trials, kept without going over them again.

A bounded sample of finished trials, from which even a long sweep's lessons are quick to draw.

Groups failures by their messages, numbers aside.
"""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..moved import with_new_names
from .causes import CAUSES, Cause
from .metrics import RETURNED, value_at
from .objective import Objective
from .options import Confirmation
from .pareto import ParetoFront
from .status import FAILURES, FINISHED, SUCCEEDED, Status
from .trial_state import TrialState

_VARYING = re.compile(r"/tmp/[^\s'\"]+|[-+]?\b\w*\d[\w.]*(?:(?<=e)[-+]\d+)?")
_LONGEST = 160
_EXAMPLES = 5

SUCCESS = ""
_MOST_SUCCESSES, _MOST_OF_A_CAUSE, _MOST_CAUSES_SAMPLED = 600, 200, 20
_MOST_VALUES = 200

_MOST_CAUSES, _MOST_FIRST_FAILURES, _FIRST_FAILURES_OF_A_KIND = 1_000, 100, 3


class FailureGroup(NamedTuple):
    trials: int
    examples: list[int]
    """The lowest few of their ids."""
    text: str
    """Their cause, with its numbers if all have the same."""

    def with_one_more(self, trial_id: int, text: str, cause: str) -> "FailureGroup":
        examples = sorted([*self.examples, trial_id])[:_EXAMPLES]
        return FailureGroup(self.trials + 1, examples, text if text == self.text else cause)


def headline(status: str, error: str, cause: Cause | None = None) -> str:
    """Return the line by which a failed trial is grouped with others."""
    if cause is not None and (group := CAUSES[cause].group):
        return group
    if cause is None and status in (Status.TIMED_OUT, Status.OUT_OF_MEMORY):
        return str(status)
    return f"{status}: " + error.partition("\n")[0][:_LONGEST]


def group_of(headline: str) -> str:
    kind = kind_of(headline)
    return kind + _VARYING.sub("N", headline[len(kind) :])


def kind_of(headline: str) -> str:
    """The status, and the exception's type or the signal."""
    return ":".join(headline.split(":")[:2])


class SampledTrial(NamedTuple):
    id: int
    params: dict[str, Any]
    given: Mapping[str, Any]
    cut_at: int
    """The step at which it was cut short, or 0."""
    metric: str | None
    """The objective, as far as that was known when it ended."""
    loss: float | None


class TrialSample:
    """Each outcome has a sample of its own, so that a rare failure is kept in full."""

    def __init__(self) -> None:
        self.by_outcome: dict[str, list[SampledTrial]] = {}
        self.one_in: dict[str, int] = {}

    def wants(self, outcome: str, trial: TrialState) -> bool:
        if outcome not in self.one_in:
            if outcome != SUCCESS and len(self.one_in) > _MOST_CAUSES_SAMPLED:
                return False
            self.by_outcome[outcome], self.one_in[outcome] = [], 1
        return _is_drawn(trial.id, self.one_in[outcome]) and len(trial.params) <= _MOST_VALUES

    def add(self, outcome: str, specimen: SampledTrial) -> None:
        kept = self.by_outcome[outcome]
        kept.append(specimen)
        if len(kept) > (_MOST_SUCCESSES if outcome == SUCCESS else _MOST_OF_A_CAUSE):
            self.one_in[outcome] *= 2
            kept[:] = [other for other in kept if _is_drawn(other.id, self.one_in[outcome])]


def _is_drawn(trial_id: int, one_in: int) -> bool:
    # Every second id would be every second option of a grid.
    return trial_id * 0.6180339887498949 % 1 * one_in < 1


class BestIntermediate(NamedTuple):
    """A trial that would win if it were worth its best report."""

    loss: float
    id: int
    value: float


class SweepStats:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self.first_failures: dict[str, tuple[int, str]] = {}
        """For each cause, the first attempt to fail so: its trial, and its error."""
        self.confirming: dict[int, tuple[TrialState, list[TrialState]]] = {}
        """By id, each leader that has been given further runs, with those."""
        self.count_anew(())

    def __setstate__(self, state: dict[str, Any]) -> None:
        renamed = {"specimens": "sampled_trials", "has_heirs": "has_pbt_clones"}
        vars(self).update(with_new_names(state, **renamed))

    def count_anew(self, trials: Iterable[TrialState]) -> None:
        self.front = ParetoFront()
        """Kept only for several objectives."""
        self.failures: dict[str, FailureGroup] = {}
        """By cause."""
        self.sampled_trials = TrialSample()
        self.infeasible = 0
        self.by_best_report: BestIntermediate | None = None
        self.has_pbt_clones = False
        self._leaders: dict[str, tuple[tuple[bool, float, int], TrialState]] = {}
        for trial in trials:
            if trial.status in FINISHED:
                self.add(trial)

    @property
    def best(self) -> TrialState | None:
        """By the first objective."""
        return next(iter(self.confirmed), self._leader)

    @property
    def confirmed(self) -> list[TrialState]:
        """The best mean first. There is none until the leader, and each other, has had its runs."""
        if (
            not self.confirming
            or (leader := self._leader) is None
            or leader.id not in self.confirming
        ):
            return []
        ranks = {}
        for trial_id, (_, runs) in self.confirming.items():
            if any(run.status not in FINISHED for run in runs):
                return []
            values, mean, _ = self.confirmation(trial_id)
            if 2 * len(values) > len(runs):
                ranks[trial_id] = self._objective.signed(mean), trial_id
        return [self.confirming[n][0] for n in sorted(ranks, key=ranks.__getitem__)]

    def confirmation(self, trial_id: int) -> Confirmation:
        """From the runs that ended well, in full and within the constraints."""
        objective, (_, runs) = self._objective, self.confirming[trial_id]
        whole = (r.ranked(objective) for r in runs if r.status in SUCCEEDED and not r.cut_short)
        good = (
            metrics for metrics in whole if objective.losses(metrics) and objective.allows(metrics)
        )
        return Confirmation.of([value_at(metrics, objective.metrics[0]) for metrics in good])

    @property
    def overlooked(self) -> BestIntermediate | None:
        rival, best, objective = self.by_best_report, self._leader, self._objective
        if rival is None or best is None or rival.id == best.id or self.has_pbt_clones:
            return None
        return rival if (rival.loss,) < (best.score(objective) or ()) else None

    @property
    def _leader(self) -> TrialState | None:
        leader = self._leaders.get(self._objective.metrics[0]) if self._objective.metrics else None
        return leader[1] if leader else None

    @property
    def leaders(self) -> list[TrialState]:
        """All that `best` could turn out to be, of the trials so far."""
        return [trial for _, trial in self._leaders.values()]

    def failure_groups(self) -> list[tuple[str, FailureGroup]]:
        """The commonest first."""
        return sorted(self.failures.items(), key=lambda item: (-item[1].trials, item[1].examples))

    def attempt_failed(self, trial_id: int, status: Status, error: str, cause: Cause | None) -> None:
        if len(self.first_failures) < _MOST_FIRST_FAILURES:
            group = group_of(headline(status, error, cause))
            alike = sum(kind_of(other) == kind_of(group) for other in self.first_failures)
            if alike < _FIRST_FAILURES_OF_A_KIND:
                self.first_failures.setdefault(group, (trial_id, error))

    def add(self, trial: TrialState) -> None:
        if trial.status in SUCCEEDED:
            if trial.confirms is None:
                self._rank(trial)
                self._sample(SUCCESS, trial)
        elif trial.status in FAILURES:
            name = group_of(text := headline(trial.status, trial.error or "", trial.cause))
            if name not in self.failures and len(self.failures) >= _MOST_CAUSES:
                name = text = f"{trial.status}: other"
            group = self.failures.get(name, FailureGroup(0, [], text))
            self.failures[name] = group.with_one_more(trial.id, text, name)
            if trial.confirms is None:
                self._sample(name, trial)

    def _sample(self, outcome: str, trial: TrialState) -> None:
        if self.sampled_trials.wants(outcome, trial):
            objective = self._objective
            specimen = SampledTrial(
                id=trial.id,
                params=trial.params,
                given=trial.given,
                cut_at=max(trial.step, 1) * trial.cut_short,
                metric=next(iter(objective.metrics), None),
                loss=objective.loss(trial.ranked(objective)),
            )
            self.sampled_trials.add(outcome, specimen)

    def _rank(self, trial: TrialState) -> None:
        objective = self._objective
        metrics = trial.ranked(objective)
        if not objective.allows(metrics):
            self.infeasible += 1
            return
        if len(objective.modes) > 1:
            if (losses := objective.losses(metrics)) is None:
                return
            self.front.add(trial.id, losses, trial.cut_short)
        elif trial.earlier_best or trial.lineage:
            self._note_best_report(trial)
        # While none is named, a later trial may yet make the returned number the objective.
        may_change = not objective.named and RETURNED not in objective.metrics
        for name in (*objective.metrics, RETURNED) if may_change else objective.metrics[:1]:
            loss = objective.signed(value_at(metrics, name))
            if loss is not None and loss < math.inf:
                rank = (trial.cut_short, loss, trial.id)
                if name not in self._leaders or rank < self._leaders[name][0]:
                    self._leaders[name] = rank, trial

    def _note_best_report(self, trial: TrialState) -> None:
        objective, metrics = self._objective, trial.earlier_best or {}
        self.has_pbt_clones |= bool(trial.lineage)
        if (
            not trial.cut_short
            and objective.allows(metrics)
            and (found := objective.losses(metrics))
        ):
            rival = BestIntermediate(found[0], trial.id, value_at(metrics, objective.metrics[0]))
            self.by_best_report = min(rival, self.by_best_report or rival)
