"""What holds of the pure core whatever the trials, the workers and the machine do."""

import itertools
import math
from collections import Counter

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.simulator import Simulation

import procpool_tune as pt
from procpool_tune.model.events import SlotSpec
from procpool_tune.model.status import FINISHED

SCHEDULERS = [
    lambda: [],
    lambda: [pt.ASHA(max_t=5, reduction_factor=2, brackets=2)],
    lambda: [pt.MedianStopping(min_samples=1)],
    lambda: [pt.HyperBand(max_t=4, reduction_factor=2)],
    lambda: [pt.PBT(interval=2, quantile=0.5)],
    lambda: [pt.Plateau(2), pt.PBT()],
]
POOLS = [
    [SlotSpec({})],
    [SlotSpec({})] * 3,
    [SlotSpec({}, (str(n),), watched=(n,)) for n in range(2)],
    [SlotSpec({}, (str(n % 2),), shared=True, watched=(n % 2,)) for n in range(5)],
]
SWEEPS = st.fixed_dictionaries(
    {
        "trials": st.integers(1, 15),
        "steps": st.integers(1, 7),
        "schedulers": st.sampled_from(SCHEDULERS),
        "specs": st.sampled_from(POOLS),
        "fault_rate": st.sampled_from([0, 0.1, 0.4]),
        "per_worker": st.booleans(),
        "seed": st.integers(0, 10**6),
        "max_retries": st.integers(0, 2),
        "max_trials_per_worker": st.sampled_from([1, 3, math.inf]),
        "checkpoint_budget": st.sampled_from([15, 60, math.inf]),
    }
)
quick = settings(
    max_examples=400,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def simulate(options, **more):
    def curve(config, step):
        return math.nan if config["x"] > 0.9 else config["x"] + 1 / step

    options = {**options, "schedulers": options["schedulers"](), **more}
    return Simulation({"x": pt.uniform(0, 1)}, curve, **options).run()


def check_attempts(journal):
    """Each attempt has one outcome, no slot holds two, and a finished trial never starts again."""
    slots, finished = {}, set()
    for record in journal:
        if record["event"] == "session":
            slots.clear()
        elif record["event"] == "start":
            assert record["trial"] not in slots and record["trial"] not in finished
            slots[record["trial"]] = record["slot"]
        elif record["event"] == "report":
            assert record["trial"] in slots
        elif record["event"] == "end":
            # A paused trial is stopped without running.
            assert slots.pop(record["trial"], None) is not None or record["status"] == "stopped"
            assert record["trial"] not in finished
            if record["status"] in FINISHED and "again" not in record:
                finished.add(record["trial"])
    assert not slots
    return finished


@quick
@given(SWEEPS)
def test_the_sweep_ends_with_one_outcome_for_each_attempt(options):
    done = simulate(options)
    assert check_attempts(done.journal) == set(range(options["trials"]))
    assert Counter(o.trial_id for o in done.told) == Counter(range(options["trials"]))
    assert all(trial.retries <= options["max_retries"] for trial in done.state.trials)
    assert {c.path for trial in done.state.trials for c in trial.checkpoints} <= done.disk
    assert done.state.best is None or done.state.best.checkpoints


@quick
@given(SWEEPS)
def test_the_journal_rebuilds_the_state(options):
    done = simulate(options)
    rebuilt = done.new_state()
    for record in done.journal:
        rebuilt.apply(record)
    assert [repr(vars(t)) for t in rebuilt.trials] == [repr(vars(t)) for t in done.state.trials]


@quick
@given(SWEEPS, st.floats(0, 1))
def test_any_prefix_of_a_journal_resumes(options, share):
    whole = simulate(options).journal
    resumed = simulate(options, past=whole[: round(share * len(whole))])
    assert check_attempts(resumed.journal) == set(range(options["trials"]))
    made = [[r["params"] for r in j if r["event"] == "trial"] for j in (whole, resumed.journal)]
    assert made[0] == made[1]


def test_a_large_pool_is_kept_supplied_a_little_ahead():
    options = {"trials": 300, "steps": 3, "schedulers": list, "specs": [SlotSpec({})] * 8}
    journal = simulate(options, max_retries=1, fault_rate=0.1).journal
    assert check_attempts(journal) == set(range(300))
    changes = (
        1 if r["event"] == "trial" else -(r["event"] == "end" and "again" not in r) for r in journal
    )
    assert max(itertools.accumulate(changes)) == 8 + 2
