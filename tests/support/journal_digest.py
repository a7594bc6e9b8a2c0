"""Prints digests of the simulator's journals, to compare before and after a refactoring.

    PYTHONPATH=tests python -m support.journal_digest > before.txt
    PYTHONPATH=tests python -m support.journal_digest | diff before.txt -

Each seed picks a sweep from the options that the property tests draw from. Its line covers that
sweep's journal, and the journal of a resume from a random cut. `--show SEED` prints those records,
and `--without FIELD` leaves out a field that the refactoring adds. No digest is stored, since the
core's decisions may change on purpose.
"""

import argparse
import hashlib
import json
import math
import random

from core.test_properties import POOLS, SCHEDULERS, STOPS, is_wanted, simulate


def options_for(rng):
    """Hypothesis is not used here, since its draws change with the constants in our source."""

    def one_of(*values):
        return rng.choice(values)

    several = one_of(False, False, False, True)
    scheduler = one_of(*(n for n in SCHEDULERS if not (several and n in ("hyperband", "pbt"))))
    pauses, is_plain = scheduler in ("hyperband", "pbt"), not several and scheduler != "pbt"
    every = one_of(1, 1, 2) if pauses else one_of(0, 1, 1, 3)
    ranking = one_of({}, {}, {"constraints": ["cost <= 0.5"]})
    return {
        "ranking": ranking | {"rank_by": one_of("last", "best") if is_plain else "last"},
        "where": one_of(None, None, is_wanted),
        "confirm_top": one_of(0, 0, 2) if is_plain else 0,
        "confirm_seeds": 2,
        "trials": rng.randint(4, 20),
        "steps": rng.randint(max(every, 2), 7),
        "scheduler": scheduler,
        "stop": one_of(
            "none", *(n for n in STOPS if not (several and n in ("threshold", "target")))
        ),
        "metrics": ["loss", "cost"] if several else ["loss"],
        "specs": one_of(*POOLS),
        "fault_rate": one_of(0, 0.1, 0.4),
        "bad_gpus": one_of((), (), ("1",)),
        "per_worker": one_of(False, True),
        "runs_inline": one_of(False, True),
        "slow_disk": one_of(False, True),
        "control_requests": one_of(False, False, True),
        "restores": pauses or one_of(True, True, False),
        "checkpoint_every": every,
        "evaluate_every": one_of(1, 1, 2),
        "seed": rng.randrange(10**6),
        "max_retries": rng.randint(0, 2),
        "max_trials_per_worker": one_of(1, 3, math.inf),
        "checkpoints_per_trial": one_of(1, 2),
        "checkpoint_budget": one_of(15, 60, math.inf),
    }


def journal_lines(seed, without=()):
    rng = random.Random(seed)
    options = options_for(rng)
    whole = simulate(options).journal
    resumed = simulate(options, past=whole[: rng.randrange(len(whole))]).journal
    return [
        json.dumps({key: value for key, value in record.items() if key not in without})
        for record in whole + resumed
    ]


def digest(lines):
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def outcome(seed, without):
    """A sweep that fails one of the simulator's checks must not hide the other seeds' digests."""
    try:
        return digest(journal_lines(seed, without))
    except AssertionError:
        return "fails a check of the simulator; --show prints the traceback"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--show", type=int, metavar="SEED")
    parser.add_argument("--without", action="append", default=[], metavar="FIELD")
    given = parser.parse_args()
    if given.show is not None:
        print(*journal_lines(given.show, given.without), sep="\n")
    else:
        digests = [outcome(seed, given.without) for seed in range(given.seeds)]
        print(*(f"{seed} {text}" for seed, text in enumerate(digests)), sep="\n")
        print("all", digest(digests))
