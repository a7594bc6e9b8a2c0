"""What is worth knowing of a sweep's finished trials, kept without going over them again."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from .causes import Failures, cause_of, headline, kind_of
from .confirmation import Confirmation
from .front import Front
from .metrics import RETURNED, value_at
from .objective import Objective
from .specimens import SUCCESS, Specimen, Specimens
from .status import FAILURES, FINISHED, SUCCEEDED, Status
from .trial_state import TrialState

_MOST_CAUSES, _MOST_FIRST_FAILURES, _FIRST_FAILURES_OF_A_KIND = 1_000, 100, 3


class Rival(NamedTuple):
    """A trial that would win if it were worth its best report."""

    loss: float
    id: int
    value: float


class Tallies:
    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self.first_failures: dict[str, tuple[int, str]] = {}
        """For each cause, the first attempt to fail so: its trial, and its error."""
        self.confirming: dict[int, tuple[TrialState, list[TrialState]]] = {}
        """By id, each leader that has been given further runs, with those."""
        self.count_anew(())

    def count_anew(self, trials: Iterable[TrialState]) -> None:
        self.front = Front()
        """Kept only for several objectives."""
        self.failures: dict[str, Failures] = {}
        """By cause."""
        self.specimens = Specimens()
        self.infeasible = 0
        self.by_best_report: Rival | None = None
        self.has_heirs = False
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
    def overlooked(self) -> Rival | None:
        rival, best, objective = self.by_best_report, self._leader, self._objective
        if rival is None or best is None or rival.id == best.id or self.has_heirs:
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

    def failures_by_cause(self) -> list[tuple[str, Failures]]:
        """The commonest first."""
        return sorted(self.failures.items(), key=lambda item: (-item[1].trials, item[1].examples))

    def attempt_failed(self, trial_id: int, status: Status, error: str) -> None:
        if len(self.first_failures) < _MOST_FIRST_FAILURES:
            cause = cause_of(headline(status, error))
            alike = sum(kind_of(other) == kind_of(cause) for other in self.first_failures)
            if alike < _FIRST_FAILURES_OF_A_KIND:
                self.first_failures.setdefault(cause, (trial_id, error))

    def add(self, trial: TrialState) -> None:
        if trial.status in SUCCEEDED:
            if trial.confirms is None:
                self._rank(trial)
                self._sample(SUCCESS, trial)
        elif trial.status in FAILURES:
            name = cause_of(text := headline(trial.status, trial.error or ""))
            if name not in self.failures and len(self.failures) >= _MOST_CAUSES:
                name = text = f"{trial.status}: other"
            group = self.failures.get(name, Failures(0, [], text))
            self.failures[name] = group.with_one_more(trial.id, text, name)
            if trial.confirms is None:
                self._sample(name, trial)

    def _sample(self, outcome: str, trial: TrialState) -> None:
        if self.specimens.wants(outcome, trial):
            objective = self._objective
            specimen = Specimen(
                id=trial.id,
                params=trial.params,
                given=trial.given,
                cut_at=max(trial.step, 1) * trial.cut_short,
                metric=next(iter(objective.metrics), None),
                loss=objective.loss(trial.ranked(objective)),
            )
            self.specimens.add(outcome, specimen)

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
        self.has_heirs |= bool(trial.lineage)
        if (
            not trial.cut_short
            and objective.allows(metrics)
            and (found := objective.losses(metrics))
        ):
            rival = Rival(found[0], trial.id, value_at(metrics, objective.metrics[0]))
            self.by_best_report = min(rival, self.by_best_report or rival)
