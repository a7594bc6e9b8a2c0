"""Running statistics of a sweep's finished trials: the best, the failures, and a sample.

A summary must be cheap even after 100,000 trials, and a reader may not keep finished trials in
memory. Each trial is therefore counted once, as it finishes, and is not needed again. Only a rerun
or a discard, which takes an outcome back, makes it necessary to count them all again.

Failures are counted in groups. Two failures are in the same group if their causes name the same
group in `CAUSES`, or else if the first lines of their errors match but for numbers and temporary
paths. A bounded sample is kept of the successes and of each group, from which views/findings.py
works out which values mattered.
"""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..moved import with_new_names
from ..space.space import Params
from .causes import CAUSES, Cause
from .confirmation import REPEATS_TO_TELL, Confirmation, is_ahead
from .metrics import RETURNED, value_at
from .objective import Objective
from .pareto import ParetoFront
from .status import FAILURES, FINISHED, SUCCEEDED, Status
from .trial_state import TrialState

_VARYING = re.compile(r"/tmp/[^\s'\"]+|[-+]?\b\w*\d[\w.]*(?:(?<=e)[-+]\d+)?")
"""Matches the parts of an error that differ between failures of one group."""
_LONGEST_HEADLINE = 160
_EXAMPLES = 5

SUCCESS = ""
"""The outcome under which successes are sampled. Any other outcome is a group's name."""
_MOST_SUCCESSES, _MOST_OF_A_GROUP, _MOST_GROUPS_SAMPLED = 600, 200, 20
_MOST_PARAMS_SAMPLED = 200

_MOST_GROUPS, _MOST_FIRST_FAILURES, _FIRST_FAILURES_OF_A_KIND = 1_000, 100, 3


class FailureGroup(NamedTuple):
    """The trials that failed in one and the same way."""

    trials: int
    examples: list[int]
    """The lowest few of the trials' ids."""
    text: str
    """The trials' headline if all have the same one, and otherwise the group's name."""

    def with_one_more(self, trial_id: int, text: str, group: str) -> "FailureGroup":
        examples = sorted([*self.examples, trial_id])[:_EXAMPLES]
        return FailureGroup(self.trials + 1, examples, text if text == self.text else group)


def headline(status: str, error: str, cause: Cause | None = None) -> str:
    """Return the line by which a failed trial is grouped with others."""
    if cause is not None and (group := CAUSES[cause].group):
        return group
    if cause is None and status in (Status.TIMED_OUT, Status.OUT_OF_MEMORY):
        return str(status)
    return f"{status}: " + error.partition("\n")[0][:_LONGEST_HEADLINE]


def group_of(headline: str) -> str:
    """Return the name of a headline's group: the headline, with N for each part that varies."""
    kind = kind_of(headline)
    return kind + _VARYING.sub("N", headline[len(kind) :])


def kind_of(headline: str) -> str:
    """Return the start of a headline: the status, and the exception's type or the signal."""
    return ":".join(headline.split(":")[:2])


class SampledTrial(NamedTuple):
    """As much of a finished trial as is needed to relate its values to its outcome."""

    id: int
    params: Params
    given: Mapping[str, object]
    cut_at: float
    """The progress at which the trial was cut short, or 0."""
    metric: str | None
    """The objective's name, as far as that was known when the trial ended."""
    loss: float | None


class TrialSample:
    """A bounded sample of finished trials.

    Each outcome has a sample of its own, so that a rare failure is kept in full. When one is full,
    its rate is halved. Whether a trial is drawn depends only on its id, so every reader keeps the
    same trials.
    """

    def __init__(self) -> None:
        self.by_outcome: dict[str, list[SampledTrial]] = {}
        self.one_in: dict[str, int] = {}
        """For each outcome, one trial in this many is drawn."""

    def wants(self, outcome: str, trial: TrialState) -> bool:
        if outcome not in self.one_in:
            if outcome != SUCCESS and len(self.one_in) > _MOST_GROUPS_SAMPLED:
                return False
            self.by_outcome[outcome], self.one_in[outcome] = [], 1
        return (
            _is_drawn(trial.id, self.one_in[outcome]) and len(trial.params) <= _MOST_PARAMS_SAMPLED
        )

    def add(self, outcome: str, sampled: SampledTrial) -> None:
        kept = self.by_outcome[outcome]
        kept.append(sampled)
        if len(kept) > (_MOST_SUCCESSES if outcome == SUCCESS else _MOST_OF_A_GROUP):
            self.one_in[outcome] *= 2
            kept[:] = [other for other in kept if _is_drawn(other.id, self.one_in[outcome])]


def _is_drawn(trial_id: int, one_in: int) -> bool:
    # Multiples of the golden ratio have no period. Every second id would mean every second
    # option of a grid.
    return trial_id * 0.6180339887498949 % 1 * one_in < 1


class BestIntermediate(NamedTuple):
    """The best report that any trial made before its end, and then did not match."""

    loss: float
    id: int
    value: float


class SweepStats:
    """What is known of a sweep's finished trials, updated as each one finishes."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self.first_failures: dict[str, tuple[int, str]] = {}
        """For each group, the trial and the error of the first attempt to fail in that way."""
        self.confirming: dict[int, tuple[TrialState, list[TrialState]]] = {}
        """Each leader that has been given confirmation runs, with those runs, by the
        leader's id.
        """
        self.recount(())

    def __setstate__(self, state: dict[str, object]) -> None:
        renamed = {"specimens": "sampled_trials", "has_heirs": "has_pbt_clones"}
        vars(self).update({"discarded": []} | with_new_names(state, **renamed))

    def recount(self, trials: Iterable[TrialState]) -> None:
        """Drop the totals, and count these trials afresh."""
        self.front = ParetoFront()
        """The Pareto front, which is kept only if there are several objectives."""
        self.failures: dict[str, FailureGroup] = {}
        """The groups of failed trials, by name."""
        self.sampled_trials = TrialSample()
        self.infeasible = 0
        """How many trials ended well, but did not keep the constraints."""
        self.by_best_report: BestIntermediate | None = None
        self.has_pbt_clones = False
        self.discarded: list[int] = []
        """The ids of the trials that the user has discarded."""
        self._leaders: dict[str, tuple[tuple[bool, float, int], TrialState]] = {}
        """The best trial and its rank, for each name that may yet turn out to be the objective."""
        for trial in trials:
            if trial.status in FINISHED:
                self.add(trial)

    @property
    def best(self) -> TrialState | None:
        """The best trial by the first objective, going by confirmation runs once they are done."""
        return next(iter(self.confirmed), self._leader)

    @property
    def confirmed(self) -> list[TrialState]:
        """The leaders for which most confirmation runs were good, with the best mean first.

        The list is empty unless the top trial is among the leaders, and every leader's runs have
        finished.
        """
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
            if self.has_enough_runs(trial_id):
                ranks[trial_id] = self._objective.signed(self.confirmation(trial_id).mean), trial_id
        return [self.confirming[n][0] for n in sorted(ranks, key=ranks.__getitem__)]

    def confirmation(self, trial_id: int) -> Confirmation:
        """Summarise those of a leader's runs that count."""
        return Confirmation.of([value for value in self._run_values(trial_id) if value is not None])

    def has_enough_runs(self, trial_id: int) -> bool:
        """Return whether more than half of a leader's runs count, as they must for it to win."""
        return 2 * len(self.confirmation(trial_id).values) > len(self.confirming[trial_id][1])

    def is_clearly_ahead(self, trial_id: int, other_id: int) -> bool:
        """Return whether one leader beats another by more than the noise between seeds."""
        ours, theirs = self._run_values(trial_id), self._run_values(other_id)
        pairs = [(a, b) for a, b in zip(ours, theirs, strict=False) if not (a is None or b is None)]
        if len(set(pairs)) < 2:
            # No noise has been seen, so there is nothing to measure the gap against.
            return False
        sign = 1 if self._objective.modes[0] == "min" else -1
        return is_ahead([sign * (b - a) for a, b in pairs], len(self.confirming))

    @property
    def seeds_have_no_effect(self) -> bool:
        """Whether each leader's runs all gave one value, often enough to be no coincidence."""
        repeats = 0
        for trial_id, (leader, _) in self.confirming.items():
            values = self.confirmation(trial_id).values
            # The leader's own run may differ for another reason, such as a change in the code.
            if len(set(values)) > 1 or (len(values) == 1 and self._value_of(leader) not in values):
                return False
            repeats += len(values) if self._value_of(leader) in values else max(len(values) - 1, 0)
        runs = sum(len(runs) for _, runs in self.confirming.values())
        return repeats >= min(REPEATS_TO_TELL, runs) > 0

    def _run_values(self, trial_id: int) -> list[float | None]:
        """Return the value of each of a leader's runs, in the order of their seeds."""
        return list(map(self._value_of, self.confirming[trial_id][1]))

    def _value_of(self, run: TrialState) -> float | None:
        """Return a run's value, if it ended well, in full and within the constraints."""
        objective, metrics = self._objective, run.ranked(self._objective)
        counts = run.has_result and not run.cut_short and objective.allows(metrics)
        if not (counts and objective.losses(metrics)):
            return None
        value: float = value_at(metrics, objective.metrics[0])
        return value

    @property
    def overlooked(self) -> BestIntermediate | None:
        """The report that would make another trial the best, if trials were ranked by their
        best.
        """
        candidate, best, objective = self.by_best_report, self._leader, self._objective
        if candidate is None or best is None or candidate.id == best.id or self.has_pbt_clones:
            return None
        return candidate if (candidate.loss,) < (best.score(objective) or ()) else None

    @property
    def _leader(self) -> TrialState | None:
        leader = self._leaders.get(self._objective.metrics[0]) if self._objective.metrics else None
        return leader[1] if leader else None

    @property
    def leaders(self) -> list[TrialState]:
        """Every trial so far that `best` could turn out to be, once the objective is known."""
        return [trial for _, trial in self._leaders.values()]

    def failure_groups(self) -> list[tuple[str, FailureGroup]]:
        """Return each group of failures with its name, the largest first."""
        return sorted(self.failures.items(), key=lambda item: (-item[1].trials, item[1].examples))

    def attempt_failed(
        self, trial_id: int, status: Status, error: str, cause: Cause | None
    ) -> None:
        """Keep a failed attempt's error if it is the first of its group, even if it is retried."""
        if len(self.first_failures) < _MOST_FIRST_FAILURES:
            group = group_of(headline(status, error, cause))
            alike = sum(kind_of(other) == kind_of(group) for other in self.first_failures)
            if alike < _FIRST_FAILURES_OF_A_KIND:
                self.first_failures.setdefault(group, (trial_id, error))

    def add(self, trial: TrialState) -> None:
        """Count a trial that has finished."""
        if trial.is_discarded:
            self.discarded.append(trial.id)
        elif trial.status in SUCCEEDED:
            if trial.confirms is None:
                self._rank(trial)
                self._sample(SUCCESS, trial)
        elif trial.status in FAILURES:
            name = group_of(text := headline(trial.status, trial.error or "", trial.cause))
            if name not in self.failures and len(self.failures) >= _MOST_GROUPS:
                name = text = f"{trial.status}: other"
            group = self.failures.get(name, FailureGroup(0, [], text))
            self.failures[name] = group.with_one_more(trial.id, text, name)
            if trial.confirms is None:
                self._sample(name, trial)

    def _sample(self, outcome: str, trial: TrialState) -> None:
        if self.sampled_trials.wants(outcome, trial):
            objective = self._objective
            sampled = SampledTrial(
                id=trial.id,
                params=trial.params,
                given=trial.given,
                cut_at=max(trial.trained(objective), 1) * trial.cut_short,
                metric=next(iter(objective.metrics), None),
                loss=objective.loss(trial.ranked(objective)),
            )
            self.sampled_trials.add(outcome, sampled)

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
            candidate = BestIntermediate(
                found[0], trial.id, value_at(metrics, objective.metrics[0])
            )
            self.by_best_report = min(candidate, self.by_best_report or candidate)
