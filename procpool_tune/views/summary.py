"""A sweep at a glance, and the sentences that describe it.

`summarise` returns a `Summary`, which the live display, `status`, `ls` and the report all show. The
supervisor makes one a few times a second, so it reads only running totals and running trials: its
cost is the same at 10 trials and at 100,000. The rest of the module turns a summary, or the state
behind it, into text that is safe to print.
"""

import math
import shlex
from pathlib import Path
from typing import NamedTuple

from ..model.metrics import value_at
from ..model.records import Learnt, StopReason
from ..model.spelling import flag_words, spelled
from ..model.state import SweepState, ids_text
from ..model.status import FAILURES, FINISHED, Status
from ..space.values import decode
from .findings import findings
from .text import config_text, duration_text, escape_controls, value_text

STARTING = "starting workers"
_MOST_CONFIRMED = 10
_MOST_GROUPS = 8
_CUT_OFF = set(StopReason) - {
    StopReason.FINISHED,
    StopReason.TARGET_REACHED,
    StopReason.NO_PROGRESS,
}
"""The reasons for which a sweep ends with work left to do."""
_STOP_REASON_TEXTS: dict[str, str] = {
    StopReason.TIME_BUDGET: "reached its time_budget",
    StopReason.TARGET_REACHED: "reached its target",
    StopReason.NO_PROGRESS: "stopped for making no progress",
    StopReason.ERROR: "stopped by an error",
}


class WorkerRow(NamedTuple):
    """What one worker is doing. The fields from `trial` on are None unless it has a trial."""

    slot: int
    gpus: list[str]
    state: str
    trial: int | None = None
    step: float | None = None
    seconds: float | None = None
    seconds_to_deadline: float | None = None
    value: object = None
    """The latest value of the first objective or, if there is no objective, of the first metric."""
    config: object = None


class Best(NamedTuple):
    """The best trial: its id, its value for each objective, and its config."""

    trial: int
    objectives: dict[str, object]
    config: object


class Summary(NamedTuple):
    """A snapshot of a sweep, which another thread can draw while the sweep goes on."""

    name: str
    finished: int
    total: int | None
    counts: dict[str, int]
    """The number of trials with each status, leaving out statuses that none has."""
    seconds: float
    """The time since the sweep was started or last resumed."""
    seconds_left: float | None
    best: Best | None
    workers: list[WorkerRow]
    first_failures: list[tuple[int, str]]
    """The id and error of the first trial to fail in each way."""
    waiting: str = ""
    """What the sweep is waiting for, if anything."""
    best_running: Best | None = None
    """The best of the running trials. It is set only while there is no `best`."""


def summarise(state: SweepState, now: float) -> Summary:
    """Take a snapshot of a sweep at the time `now`.

    The time left is the lesser of what remains of the time budget, and what the remaining trials
    would take at the pace since the sweep was last started.
    """
    seconds, finished, total, estimates = 0.0, state.finished, None, []
    if session := state.session:
        seconds, total = max(now - session["time"], 0), state.total
        setting = state.settings.get("time_budget")
        if budget := setting["value"] if setting else session["time_budget"]:
            estimates.append(budget - seconds)
        if total is not None and (done_here := finished - session["finished"]) > 0:
            estimates.append((total - finished) * seconds / done_here)
    best = None
    if trial := state.best:
        metrics = trial.ranked(state.objective)
        objectives = {name: value_at(metrics, name) for name in state.objective.metrics}
        if state.stats.confirmed:
            objectives = dict.fromkeys(objectives, state.stats.confirmation(trial.id).mean)
        best = Best(trial.id, objectives, state.space.config(state.point(trial)))
    return Summary(
        name=state.header["name"],
        finished=finished,
        total=total,
        counts={str(status): count for status, count in state.counts.items() if count},
        seconds=seconds,
        seconds_left=max(min(estimates), 0) if estimates else None,
        best=best,
        workers=_worker_rows(state, now),
        first_failures=list(state.stats.first_failures.values()),
        waiting=escape_controls(state.waiting),
        best_running=None if best else _best_running(state),
    )


def _best_running(state: SweepState) -> Best | None:
    objective = state.objective
    losses = {t.id: objective.losses(t.ranked(objective)) for t in state.running.values()}
    if not (scored := [(found, id) for id, found in losses.items() if found]):
        return None
    trial = state.running[min(scored)[1]]
    values = {name: value_at(trial.ranked(objective), name) for name in objective.metrics}
    return Best(trial.id, values, state.space.config(state.point(trial)))


def _worker_rows(state: SweepState, now: float) -> list[WorkerRow]:
    rows = {
        slot: WorkerRow(slot, list(record.get("gpus", ())), record["change"])
        for slot, record in state.workers.items()
    }
    for trial in state.running.values():
        assert state.session is not None
        deadline = min(
            trial.started + state.session.get("timeout", math.inf),
            max(trial.started, trial.reported) + state.session.get("stall_timeout", math.inf),
        )
        left = max(deadline - now, 0) if deadline < math.inf else None
        metric = next(iter(state.objective.metrics or trial.metrics), "")
        rows[trial.slot] = WorkerRow(
            slot=trial.slot,
            gpus=list(trial.gpus),
            state="running",
            trial=trial.id,
            step=trial.progress.counter or 0 if state.objective.counter else trial.step,
            seconds=now - trial.started,
            seconds_to_deadline=left,
            value=decode(value_at(trial.metrics, metric)),
            config=state.space.config(state.point(trial)),
        )
    return [rows[slot] for slot in sorted(rows)]


def counts_text(summary: Summary) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in summary.counts.items())


def fraction_text(summary: Summary) -> str:
    return f"{summary.finished:,}" + ("" if summary.total is None else f"/{summary.total:,}")


def best_text(best: Best) -> str:
    values = ", ".join(f"{escape_controls(k)}={value_text(v)}" for k, v in best.objectives.items())
    return f"{values} (trial {best.trial})"


def progress_line(summary: Summary) -> str:
    """Describe a summary in one line, for a file or a pipe."""
    parts = [f"{fraction_text(summary)} trials in {duration_text(summary.seconds)}"]
    if summary.seconds_left is not None:
        parts[0] += f", about {duration_text(summary.seconds_left)} left"
    parts += [text for text in (counts_text(summary), summary.waiting) if text] or [STARTING]
    if summary.best:
        parts.append(f"best {best_text(summary.best)}")
    elif summary.best_running:
        parts.append(f"best so far {best_text(summary.best_running)}")
    return f"{escape_controls(summary.name)}: " + " | ".join(parts)


def failure_text(trial_id: int, error: str) -> str:
    return f"Trial {trial_id} is the first to fail this way: " + escape_controls(error, keep="\n\t")


def condition(state: SweepState, live: bool) -> str:
    """Say whether a sweep is running or dead, or else why it ended."""
    if state.closed is None:
        how = "" if "tuner" in state.header else "; it can be resumed"
        return "running" if live else f"dead (killed, or unable to write{how})"
    reason: str = state.closed["reason"]
    return escape_controls(_STOP_REASON_TEXTS.get(reason, reason))


def closing_lines(state: SweepState, summary: Summary, ending: str, folder: Path) -> list[str]:
    """Say how a sweep ended, which config is best, what was learnt, and where its folder is."""
    lines = [
        f"{escape_controls(summary.name)}: {ending} after {duration_text(summary.seconds)}: "
        f"{counts_text(summary) or 'no trials'}"
    ]
    if summary.best and len(summary.best.objectives) > 1:
        lines.append(f"Pareto front: {len(state.stats.front):,} trials, among them")
    if summary.best:
        extreme = "lowest" if state.objective.modes[0] == "min" else "highest"
        if state.stats.confirmed:
            extreme += " mean" + " of those that can win" * bool(_ruled_out(state))
        elif state.objective.mean_of_last:
            extreme += f" mean of the last {state.objective.mean_of_last}"
        if len(summary.best.objectives) > 1:
            extreme += f" {escape_controls(state.objective.metrics[0])}"
        lines.append(f"Best: {best_text(summary.best)}, the {extreme}")
        lines += [f"  {config_text(summary.best.config)}"] if summary.best.config else []
    lines += ranking_notes(state)
    groups, advice = findings(state)
    lines += [*advice, *map(str, groups[:_MOST_GROUPS])]
    if others := sum(group.trials for group in groups[_MOST_GROUPS:]):
        lines.append(f"{others:,} failed in other ways")
    if groups and "tuner" not in state.header:
        failed = [str(status) for status in Status if status in FAILURES and state.counts[status]]
        how = f"{spelled(state.header, resume=True)} with {spelled(state.header, rerun=failed)}"
        how = resume_command(state, folder, rerun=failed) or how
        lines.append(f"Once that is fixed, {how} runs them again.")
    was_cut_off = state.closed is None or state.closed["reason"] in _CUT_OFF
    if was_cut_off and (command := resume_command(state, folder)):
        lines.append(f"To continue, run {command}.")
    return [*lines, f"Folder: {escape_controls(str(folder))}"]


def resume_command(state: SweepState, folder: Path, **options: object) -> str | None:
    """Return, for a message, the command that continues a sweep file's sweep with these options."""
    if not (state.provenance and "sweep_file" in state.provenance[-1].get("launch", {})):
        return None
    words = ["procpool-tune", "resume", str(folder), *flag_words(options)]
    return f"`{escape_controls(shlex.join(words))}`"


def ranking_notes(state: SweepState) -> list[str]:
    """Return what a reader should know before trusting the best trial."""
    stats, objective = state.stats, state.objective
    lines = _confirmation_lines(state)
    if (best := state.best) and best.cut_short and not stats.confirmed:
        lines.append(
            f"It was cut short at {escape_controls(objective.counter or 'step')} "
            f"{value_text(best.trained(objective))}, and is the best only because no trial that "
            "trained to the end can be ranked."
        )
    if state.closed is not None and (paused := state.counts[Status.PAUSED]):
        lines.append(f"Not ranked, since still paused: {paused:,}. A resume can continue them.")
    if stats.infeasible:
        bounds = escape_controls(", ".join(map(str, objective.constraints)))
        lines.append(
            f"{stats.infeasible:,} cannot be the best, since they break a constraint or did not "
            f"report its metric: {bounds}"
        )
    if stats.discarded:
        lines.append(f"Discarded, and left out of these results: trial {ids_text(stats.discarded)}")
    ranks_by_last = not (objective.ranks_by_best or objective.mean_of_last or stats.confirmed)
    if ranks_by_last and (peaked := stats.overlooked):
        lines.append(
            f"Trial {peaked.id} reached {value_text(peaked.value)}, and then got worse. Trials are "
            f"ranked by their last report; with {spelled(state.header, rank_by='best')} it would "
            "win."
        )
    if "learnt" in state.header:
        lines.append(learnt_text(state.header["learnt"]))
    return lines


def learnt_text(learnt: Learnt) -> str:
    """Say what `learn_from` made of the earlier sweeps' trials."""
    return (
        f"Trials of earlier sweeps that are carried over: {learnt['carried']:,}. "
        f"Used only to guide the searcher: {learnt['lessons']:,}. Unused: {learnt['unused']:,}."
    )


def runs_text(state: SweepState, leader: int) -> str:
    """Describe the runs with new seeds that `confirm` has given to one leading trial."""
    values, mean, error = state.stats.confirmation(leader)
    _, runs = state.stats.confirming[leader]
    unfinished = sum(run.status not in FINISHED for run in runs)
    parts = [f"mean {value_text(mean)}"] * bool(values)
    parts += [f"standard error {error:.2g}"] * (len(values) > 1)
    parts.append(f"{len(values)} of {len(runs)} runs count")
    if discarded := sum(run.is_discarded for run in runs):
        parts.append(f"{discarded} discarded")
    if lost := len(runs) - len(values) - unfinished - discarded:
        parts.append(f"{lost} failed, were killed or broke a constraint")
    return ", ".join(parts + [f"{unfinished} are unfinished"] * bool(unfinished))


def _ruled_out(state: SweepState) -> list[int]:
    """Return the leaders whose runs have all finished, with too few that count."""
    return [
        id
        for id, (_, runs) in state.stats.confirming.items()
        if all(run.status in FINISHED for run in runs) and not state.stats.has_enough_runs(id)
    ]


def _ruled_out_text(state: SweepState, leader: int) -> str:
    text = f"Trial {leader} cannot win by its mean, since more than half of its runs must count."
    _, runs = state.stats.confirming[leader]
    # A run that broke a constraint would break it again, since it keeps its seed.
    if not (lost := [run.id for run in runs if not run.has_result or run.cut_short]):
        return text
    if state.closed is None:
        how = f"run `procpool-tune rerun DIR {' '.join(map(str, lost))}`"
    elif command := resume_command(state, Path("DIR"), rerun=lost):
        how = f"run {command}"
    else:
        how = f"start the sweep again with {spelled(state.header, resume=True, rerun=lost)}"
    return f"{text} To repeat the lost runs, {how}."


def _confirmation_lines(state: SweepState) -> list[str]:
    """List the trials that `confirm` has run again, and say whether the best is a clear winner."""
    stats = state.stats
    ranked = [trial.id for trial in stats.confirmed]
    found = {id: stats.confirmation(id) for id in dict.fromkeys([*ranked, *stats.confirming])}
    lines = [f"  trial {id}: {runs_text(state, id)}" for id in list(found)[:_MOST_CONFIRMED]]
    lines += [_ruled_out_text(state, id) for id in _ruled_out(state)[:_MOST_CONFIRMED]]
    if ranked and stats.seeds_have_no_effect:
        lines.append("The seeds had no effect, so this says nothing about the noise between runs.")
    elif alike := [str(id) for id in ranked[1:] if not stats.is_clearly_ahead(ranked[0], id)]:
        others = " or ".join(alike[:_MOST_CONFIRMED])
        lines.append(
            f"Trial {ranked[0]} cannot be told apart from trial {others}: the gap is within the "
            "noise between seeds."
        )
    elif len(ranked) > 1:
        lines.append(f"Trial {ranked[0]} is ahead by more than the noise between seeds.")
    elif found and not ranked:
        lines.append("The best is not confirmed: it was chosen without these runs.")
    return ["With new seeds:", *lines] if lines else []
