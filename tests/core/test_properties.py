"""What holds of the pure core whatever the trials, the workers and the machine do."""

import itertools
import math
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support.invariants import check_attempts, check_everything, check_transitions, discarded
from support.marks import slow
from support.simulator import Simulation

import procpool_tune as pt
from procpool_tune.model.events import SlotSpec
from procpool_tune.model.options import Reuse
from procpool_tune.schedulers.registry import rules_for, scheduler_for

pytestmark = pytest.mark.long_simulation


class Counting(pt.Scheduler):
    """A user's scheduler, which answers late and would be misled by a report that came twice."""

    def setup(self, sweep):
        self.reports = 0

    def next_decision(self, trial):
        return trial.step + 2

    def on_report(self, trial, loss):
        self.reports += 1
        if self.reports == 23:
            return pt.Decision.END_SWEEP
        return pt.Decision.CONTINUE if self.reports % 9 else pt.Decision.STOP


def has_risen(trial, metrics):
    assert trial.history[-1]["model"] == metrics["model"] and len(trial.history) == trial.step
    values = [report["loss"] for report in trial.history if "loss" in report]
    return len(values) > 1 and values[-1] > values[-2]


def is_wanted(config):
    return not 0.2 < config["x"] < 0.6


SCHEDULERS = {
    "none": lambda: [],
    "auto": lambda: [scheduler_for("auto")],
    "asha": lambda: [pt.ASHA(max_t=5, reduction_factor=2, brackets=2)],
    "median": lambda: [pt.MedianStopping(min_samples=1)],
    "hyperband": lambda: [pt.HyperBand(max_t=4, reduction_factor=2)],
    "pbt": lambda: [pt.PBT(interval=2, quantile=0.5)],
    "counting": lambda: [Counting()],
}
STOPS = {
    "none": lambda: None,
    "steps": lambda: {"training_iteration": 3},
    "threshold": lambda: {"loss": 0.6},
    "function": lambda: has_risen,
    "plateau": lambda: pt.Plateau(2),
    "target": lambda: pt.Target(0.3),
    "no progress": lambda: pt.NoProgress(3),
}
POOLS = [
    [SlotSpec({})],
    [SlotSpec({})] * 3,
    [SlotSpec({}, (str(n),), watched=(n,)) for n in range(2)],
    [SlotSpec({}, (str(n % 2),), shared=True, watched=(n % 2,)) for n in range(5)],
    [SlotSpec({}, (str(n),), watched=(n,), leases=(str(n),)) for n in range(3)],
    *(
        [
            SlotSpec({}, (n,), shared=True, watched=(int(n),), leases=(n,), packed=packed)
            for n in "010101"
        ]
        for packed in (False, True)
    ),
]


@st.composite
def sweeps(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    several = one_of(False, False, False, True)
    scheduler = (
        one_of("none", "counting", "auto", "asha", "median") if several else one_of(*SCHEDULERS)
    )
    pauses = scheduler in ("hyperband", "pbt")
    every = one_of(1, 1, 2) if pauses else one_of(0, 1, 1, 3)
    is_plain = not several and scheduler != "pbt"
    ranking = dict(one_of({}, {}, {"constraints": ["cost <= 0.5"]}))
    ranking["step_by"] = one_of(None, "epoch", "training_iteration")
    ways_to_rank = ["last", *["best"] * is_plain, *[{"mean_of_last": 2}] * (not several)]
    return {
        "ranking": ranking | {"rank_by": one_of(*ways_to_rank)},
        "where": one_of(None, None, is_wanted),
        "confirm_top": one_of(0, 0, 2) if is_plain else 0,
        "confirm_seeds": 2,
        "trials": draw(st.integers(1, 40 if scheduler == "auto" else 15)),
        "time_budget": one_of(math.inf, math.inf, 150) if scheduler == "auto" else math.inf,
        "steps": draw(st.integers(max(every, 1), 7)),
        "scheduler": scheduler,
        "stop": one_of("none", "steps", "function", "plateau", "no progress")
        if several
        else one_of(*STOPS),
        "metrics": ["loss", "cost"] if several else ["loss"],
        "specs": one_of(*POOLS),
        "fault_rate": one_of(0, 0.1, 0.4),
        "bad_gpus": one_of((), (), ("1",)),
        "per_worker": one_of(False, True),
        "runs_inline": one_of(False, True),
        "slow_disk": one_of(False, True),
        "restores": pauses or one_of(True, True, False),
        "checkpoint_every": every,
        "evaluate_every": one_of(1, 1, 2),
        "seed": draw(st.integers(0, 10**6)),
        "max_retries": draw(st.integers(0, 2)),
        "max_trials_per_worker": one_of(1, 3, math.inf),
        "reuse": one_of(Reuse.ALWAYS, Reuse.AUTOMATIC),
        "checkpoints_per_trial": one_of(1, 2),
        "checkpoint_budget": one_of(15, 60, math.inf),
    }


quick = settings(
    max_examples=400,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate, Phase.shrink],
    suppress_health_check=list(HealthCheck),
)


def simulate(options, **more):
    """Run a simulated sweep, check the invariants that every sweep has, and return it."""
    options = {**options, **more}
    evaluate_every = options.pop("evaluate_every", 1)
    has_counter = options.get("ranking", {}).get("step_by") == "epoch"

    def curve(config, step):
        x = config["x"]
        if step % evaluate_every == 0:
            loss = math.nan if x > 0.9 else round(x + 1 / step + math.sin(90 * x * step) / 5, 1)
            counter = {"epoch": 1.5 * (step - 1)} if has_counter else {}
            return {"loss": loss, "cost": round(math.cos(9 * x), 1), **counter}

    schedulers = [*rules_for(STOPS[options.pop("stop")]()), *SCHEDULERS[options.pop("scheduler")]()]
    done = Simulation({"x": pt.uniform(0, 1)}, curve, schedulers=schedulers, **options).run()
    policy = {name: value for name, value in options.items() if name.startswith("checkpoint")}
    policy["confirm_top"] = options.get("confirm_top", 0)
    policy.pop("checkpoint_every", None)
    check_everything(done, **policy, lost_some=bool(options.get("missing")))
    return done


def planned(done):
    made = (r for r in done.journal if r["event"] == "trial")
    return [r["params"] for r in made if not r.keys() & {"confirms", "added"}]


def is_whole(done, trials):
    """Return whether every trial was run to its end, unless a scheduler ended the sweep."""
    has_finished = check_attempts(done.journal) == set(range(len(done.trials)))
    return done.sweep.stop_reason != "finished" or (has_finished and len(planned(done)) == trials)


@quick
@given(sweeps())
def test_the_sweep_ends_with_one_outcome_for_each_attempt(options):
    done = simulate(options)
    finished = check_attempts(done.journal)
    assert is_whole(done, options["trials"])
    assert all(map(options["where"] or bool, planned(done)))
    further = [trial for trial in done.state.trials if trial.confirms is not None]
    assert not any(trial.cut_short or trial.was_paused for trial in further)
    assert len(further) == 2 * len(done.state.leaders(options["confirm_top"]))
    finished -= {trial.id for trial in further}
    if not options["runs_inline"] and done.sweep.stop_reason == "finished":
        assert Counter(o.trial_id for o in done.told) == Counter(finished)
    assert all(trial.retries <= options["max_retries"] for trial in done.state.trials)


@quick
@given(sweeps())
def test_the_journal_rebuilds_the_state(options):
    done = simulate(options)
    rebuilt = done.new_state()
    for record in done.journal:
        rebuilt.apply(record)
    assert [repr(vars(t)) for t in rebuilt.trials] == [repr(vars(t)) for t in done.state.trials]


@quick
@given(sweeps(), st.floats(0, 1), st.sampled_from([0, 0, 1, 3]))
def test_any_prefix_of_a_journal_resumes_though_checkpoints_are_lost(options, share, lose_every):
    whole = simulate(options)
    past = whole.journal[: round(share * len(whole.journal))]
    saved = [record["checkpoint"][0] for record in past if "checkpoint" in record]
    resumed = simulate(options, past=past, missing=saved[::lose_every] if lose_every else ())
    assert is_whole(resumed, options["trials"])
    assert all(a == b for a, b in zip(planned(whole), planned(resumed), strict=False))


@quick
@given(sweeps(), st.floats(0, 1))
def test_control_requests_at_random_harm_nothing_and_survive_a_resume(options, share):
    whole = simulate(options, control_requests=True)
    answers = [record for record in whole.journal if record["event"] == "request"]
    assert Counter(answer["id"] for answer in answers) == Counter(whole.user.sent)
    if whole.sweep.stop_reason == "finished":
        assert len(check_attempts(whole.journal)) == len(whole.trials)
        gone = discarded(whole.journal)
        judged = [t.id for t in whole.trials if t.confirms is None and t.id not in gone]
        assert options["runs_inline"] or sorted(told.trial_id for told in whole.told) == judged
    past = whole.journal[: round(share * len(whole.journal))]
    resumed = simulate(options, past=past)
    assert all(a == b for a, b in zip(planned(whole), planned(resumed), strict=False))
    rerun = {id for record in past if record["event"] == "rerun" for id in record["trials"]}
    for killed in {record["trial"] for record in past if record["event"] == "kill"} - rerun:
        assert resumed.state.trials[killed].cut_short


@settings(quick, max_examples=100)
@given(sweeps(), st.floats(0, 1))
def test_a_trial_changes_status_only_as_the_table_allows(options, share):
    journal = simulate(options, control_requests=True).journal
    check_transitions(simulate(options, past=journal[: round(share * len(journal))]))


def decisions(done):
    """Return all that came of a sweep, except for how many attempts it took."""
    trials = [
        (t.config, t.status, t.lineage, [(r.get("loss"), r.get("cost")) for r in t.history])
        for t in done.trials
    ]
    made = [
        (r["event"], r["trial"], r.get("status"), r.get("cut_short"), r.get("params"))
        for r in done.journal
        if r["event"] in ("trial", "end", "resume")
    ]
    return repr((trials, made, done.sweep.stop_reason))


@pytest.mark.parametrize("stop", STOPS)
@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize(
    ("checkpoint_every", "evaluate_every", "ranking"),
    [slow(1, 1, {"step_by": "epoch", "rank_by": {"mean_of_last": 2}}), (3, 2, {"step_by": None})],
)
def test_with_one_slot_a_cut_after_any_record_changes_no_decision(
    scheduler, stop, checkpoint_every, evaluate_every, ranking
):
    options = {"scheduler": scheduler, "stop": stop, "trials": 6, "steps": 6, "runs_inline": True}
    options |= {"checkpoint_every": checkpoint_every, "evaluate_every": evaluate_every}
    options["ranking"] = ranking
    if evaluate_every > 1 and scheduler != "pbt":
        options |= {"confirm_top": 1, "confirm_seeds": 2, "where": is_wanted}
    whole = simulate(options)
    for cut in range(len(whole.journal)):
        past = whole.journal[:cut]
        resumed = simulate(options, past=past)
        assert decisions(resumed) == decisions(whole), past[-1:]
        if cut % 7 == 0:
            twice = simulate(
                options, past=resumed.journal[: min(cut + 6, len(resumed.journal) - 1)]
            )
            assert decisions(twice) == decisions(whole)


@pytest.mark.parametrize("checkpoint_every", [0, 1, slow(2)])
def test_a_cut_after_any_record_changes_no_decision_of_the_automatic_scheduler(checkpoint_every):
    """The test above has too few trials for this scheduler to trust any rung."""

    def run(past=()):
        return Simulation(
            {"x": pt.uniform(0, 1)},
            lambda config, step: config["x"] + 1 / step,
            schedulers=SCHEDULERS["auto"](),
            trials=18,
            steps=12 if checkpoint_every > 1 else 6,
            runs_inline=True,
            checkpoint_every=checkpoint_every,
            ranking={"step_by": None},
            past=past,
        ).run()

    whole = run()
    assert any(trial.cut_short for trial in whole.state.trials)
    assert any(trial.was_paused for trial in whole.state.trials) == bool(checkpoint_every)
    for cut in range(len(whole.journal)):
        assert decisions(run(whole.journal[:cut])) == decisions(whole), whole.journal[cut - 1]


def test_a_large_pool_is_kept_supplied_a_little_ahead():
    options = {"trials": 300, "steps": 3, "scheduler": "none", "stop": "none"}
    journal = simulate(options, specs=[SlotSpec({})] * 8, max_retries=1, fault_rate=0.1).journal
    assert check_attempts(journal) == set(range(300))
    changes = (
        1 if r["event"] == "trial" else -(r["event"] == "end" and "again" not in r) for r in journal
    )
    assert max(itertools.accumulate(changes)) == 8 + 2
