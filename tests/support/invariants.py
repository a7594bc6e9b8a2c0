"""What must hold after any simulated sweep, worked out without the library's own shortcuts."""

import math

from procpool_tune.core.resume import JournalPrescan
from procpool_tune.model.status import FINISHED, SUCCEEDED, TRANSITIONS


def check_attempts(journal):
    """Each attempt has one end, and no trial runs twice at once or starts again once finished.

    Returns the ids of the finished trials.
    """
    running, halted, finished = set(), set(), set()
    for record in journal:
        trial = record.get("trial")
        if record["event"] == "session":
            running.clear()
        elif record["event"] == "start":
            assert trial not in running | finished
            running.add(trial)
        elif record["event"] == "rerun":
            assert finished.issuperset(record["trials"])
            finished.difference_update(record["trials"])
        elif record["event"] == "discard":
            assert finished.issuperset(record["trials"])
        elif record["event"] == "report":
            assert trial in running
            halted |= {trial} if "halt" in record else set()
        elif record["event"] == "end":
            # A paused trial is stopped without running.
            assert trial in running | halted or record["status"] == "stopped"
            assert trial not in finished
            running, halted = running - {trial}, halted - {trial}
            if record["status"] in FINISHED and "again" not in record:
                finished.add(trial)
    assert not running
    return finished


def discarded(journal):
    """Return the ids of the trials that have been discarded, and not rerun since."""
    ids = set()
    for record in journal:
        if record["event"] == "discard":
            ids.update(record["trials"])
        elif record["event"] == "rerun":
            ids.difference_update(record["trials"])
    return ids


def check_transitions(done):
    """Replaying the journal moves each trial only as the table allows, a rerun or a resume too."""
    state = done.new_state()
    for record in done.journal:
        before = [trial.status for trial in state.trials]
        state.apply(record)
        for status, trial in zip(before, state.trials, strict=False):
            assert trial.status is status or trial.status in TRANSITIONS[status]


def check_starts(done, past=()):
    """The journal has a start for each attempt that a worker began, and for no other."""
    records = done.journal[JournalPrescan(past).whole :]
    starts = [(r["slot"], r["trial"]) for r in records if r["event"] == "start"]
    assert sorted(starts) == sorted(done.begun)


def losses(metrics, names):
    values = tuple(metrics.get(name, math.nan) for name in names)
    return values if all(map(math.isfinite, values)) else None


def check_trial(trial, names, disk):
    """A trial's history has no gaps, and its metrics and checkpoints are of the right steps."""
    history = trial.history
    assert [report["training_iteration"] for report in history] == [*range(1, trial.step + 1)]
    attempts = [int(report["model"].split()[1]) for report in history]
    assert attempts == sorted(attempts), "a dead attempt's step comes after a later attempt's"
    if history:
        assert trial.metrics["model"] == history[-1]["model"]
        last = next((report for report in history[::-1] if names[0] in report), {})
        assert repr(trial.metrics.get(names[0])) == repr(last.get(names[0]))
    values = [found[0] for report in history if (found := losses(report, names[:1]))]
    if values:
        assert trial.best_metrics in history and trial.best_metrics[names[0]] == min(values)
    else:
        assert trial.best_metrics is None
    if trial.best_checkpoint:
        assert disk[trial.best_checkpoint] == trial.best_metrics["model"]
    if trial.checkpoint:
        assert disk[trial.checkpoint] in [report["model"] for report in history]


def ranked_losses(done, trial):
    """Return the losses by which the sweep should rank a trial, or None if it cannot win."""
    if trial.id in discarded(done.journal):
        return None
    reports = [report for report in trial.history if losses(report, done.metrics)]
    report = trial.metrics
    if reports and done.ranking.get("rank_by") == "best":
        report = min(reports, key=lambda report: report["loss"])
    if isinstance(rank_by := done.ranking.get("rank_by"), dict):
        # The values from before PBT last changed the trial's config do not count.
        since = max((step for step, _ in trial.lineage), default=0)
        window = [r["loss"] for r in trial.history[since:] if "loss" in r]
        if window := window[-rank_by["mean_of_last"] :]:
            report = {**report, "loss": sum(window) / len(window)}
    is_allowed = "constraints" not in done.ranking or report.get("cost", math.inf) <= 0.5
    return losses(report, done.metrics) if trial.status in SUCCEEDED and is_allowed else None


def check_leaders(done):
    """The best trial and the front are what comparing every pair gives. Returns their ids."""
    names = done.metrics
    scored = [
        (state.cut_short, found, trial.id)
        for trial, state in zip(done.trials, done.state.trials, strict=True)
        if trial.confirms is None and (found := ranked_losses(done, trial))
    ]
    tier = [(found, id) for cut_short, found, id in scored if cut_short == min(scored)[0]]
    front = {
        id
        for ours, id in tier
        if not any(o != ours and all(a <= b for a, b in zip(o, ours, strict=True)) for o, _ in tier)
    }
    assert set(done.state.pareto_front()) == front
    best = done.state.best and done.state.best.id
    leader = min(((found[0], id) for found, id in tier), default=(None, None))[1]
    confirmed = [done.trials[trial.id] for trial in done.state.stats.confirmed]
    for trial in confirmed:
        runs = {ranked_losses(done, run) for run in done.trials if run.confirms == trial.id}
        assert {(value,) for value in trial.confirmation.values} <= runs
        assert done.trials[best].confirmation.mean <= trial.confirmation.mean
    assert confirmed or best == leader
    return {best, *(front if len(names) > 1 else ())} - {None}


def check_everything(
    done, checkpoints_per_trial=1, checkpoint_budget=math.inf, confirm_top=0, lost_some=False
):
    """Check the journal, the trials, the leaders, and which checkpoints are left on the disk."""
    check_attempts(done.journal)
    leaders = check_leaders(done)
    for trial in done.trials:
        check_trial(trial, done.metrics, done.disk)
    assert done.disk.keys() == {c.path for trial in done.state.trials for c in trial.on_disk}
    if done.state.closed["reason"] != "finished":
        return
    last_events = {r["trial"]: r for r in done.journal if r["event"] == "report" or "parent" in r}
    restarted = {id for id, record in last_events.items() if "parent" in record}
    for trial in done.state.trials:
        assert len(trial.on_disk) <= checkpoints_per_trial + 1
        if done.checkpoint_every == 1 and trial.step and not lost_some:
            view, keeps_all = done.trials[trial.id], checkpoint_budget == math.inf
            # Under a budget, a trial that PBT restarts loses its own checkpoint. If it then has no
            # step left to run, it gets no new one, though it may yet take the lead.
            is_protected = trial.id in leaders and trial.id not in restarted
            assert view.checkpoint or not (keeps_all or is_protected)
            assert view.best_checkpoint or not (keeps_all and view.best_metrics)
    if 10 * len(done.disk) > checkpoint_budget:
        holders = {trial.id for trial in done.state.trials if trial.on_disk}
        holders -= {*done.state.leaders(confirm_top), *done.state.stats.confirming}
        assert holders <= leaders or (not leaders and len(holders) == 1)
