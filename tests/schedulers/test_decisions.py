"""Each scheduler's rule, on the simulated backend."""

import math
from collections import Counter

import pytest
from support.simulator import Simulation

import procpool_tune as pt
from procpool_tune.model.events import SlotSpec


def simulate(scheduler, curves, steps, **options):
    """One trial for each curve, which is a function of the step or a constant."""

    def loss(config, step):
        curve = curves[config["n"]]
        return curve(step) if callable(curve) else curve

    space = {"n": pt.grid_search(range(len(curves)))}
    options = {"trials": len(curves), "steps": steps, "schedulers": [scheduler], **options}
    return Simulation(space, loss, **options).run()


def lengths(*arguments, **options):
    return [trial.step for trial in simulate(*arguments, **options).state.trials]


def test_asha_stops_a_trial_that_is_worse_than_those_before_it():
    assert lengths(pt.ASHA(), [1, 2, -1], 20) == [20, 1, 20]


def test_asha_judges_a_trial_again_at_the_next_rung():
    assert lengths(pt.ASHA(), [1, lambda step: 0 if step < 4 else 9], 20) == [20, 4]


def test_asha_keeps_a_trial_that_ties():
    assert lengths(pt.ASHA(), [1, 2, 1], 20) == [20, 1, 20]


def test_asha_stops_nan_even_in_the_first_trial_and_does_not_count_it_as_a_peer():
    assert lengths(pt.ASHA(), [math.nan, 1, 2], 20) == [1, 20, 1]


def test_each_bracket_of_asha_starts_a_rung_later_and_its_best_finish_at_max_t():
    asha = pt.ASHA(max_t=10, grace_period=2, reduction_factor=3, brackets=2)
    done = simulate(asha, [1, 1, 2, 2], 99)
    assert [(t.step, t.cut_short) for t in done.state.trials] == [
        *[(10, False)] * 2,
        (2, True),
        (6, True),
    ]


def test_asha_judges_a_sparse_objective_at_its_next_value():
    def every_third(value):
        return lambda step: None if step % 3 else value

    assert lengths(pt.ASHA(), [every_third(1), every_third(2)], 9) == [9, 3]


def test_a_trial_cut_short_is_not_best():
    done = simulate(pt.ASHA(), [lambda step: step, 2], 9)
    assert done.state.best.id == 0


def test_median_stopping_compares_the_best_with_running_averages():
    def falls(step):
        return 10 - 2 * step

    rule = pt.MedianStopping(grace_period=2, min_samples=2)
    assert lengths(rule, [falls, falls, 8, 5.5, 0, math.nan], 6) == [6, 6, 2, 4, 6, 2]


@pytest.mark.parametrize("workers", [1, 4])
def test_hyperband_follows_its_brackets_and_promotes_the_best(workers):
    losses = [(7 * n) % 17 for n in range(17)]
    got = lengths(pt.HyperBand(max_t=9), losses, 99, specs=[SlotSpec({})] * workers)
    assert [Counter(got[:9]), Counter(got[9:14]), got[14:]] == [
        {1: 6, 3: 2, 9: 1},
        {3: 4, 9: 1},
        [9] * 3,
    ]
    assert got[0] == got[10] == 9


def test_plateau_waits_for_patience():
    curves = [1, lambda step: -step, lambda step: -step / 1_000, lambda step: max(5 - step, 0)]
    assert lengths(pt.Plateau(3, min_delta=0.01), curves, 20) == [4, 20, 4, 8]


def pairs(*values):
    return [{"loss": loss, "cost": cost} for loss, cost in values]


@pytest.mark.parametrize("rule", [pt.ASHA(), pt.MedianStopping(min_samples=1)])
def test_with_two_objectives_the_front_goes_on_and_what_it_dominates_stops(rule):
    curves = pairs((1, 9), (9, 1), (5, 5), (6, 9), (9, 9), (2, math.nan), (5, 5), (0, 99))
    got = lengths(rule, curves, 5, metrics=["loss", "cost"])
    assert got == [5, 5, 5, 1, 1, 1, 5, 5]


def test_the_second_front_goes_on_while_the_first_is_small():
    curves = pairs((0, 0), *((9 + n, 9 + n) for n in range(8)), (1, 2), (2, 1), (3, 3))
    got = lengths(pt.ASHA(), curves, 2, metrics=["loss", "cost"])
    assert got[-3:] == [2, 2, 1]


def test_an_objective_that_is_reported_once_counts_from_then_on():
    def sized(cost, loss):
        return lambda step: {"cost": cost} if step == 1 else {"loss": loss}

    got = lengths(pt.ASHA(), [sized(1, 1), sized(2, 2), sized(0, 9)], 9, metrics=["cost", "loss"])
    assert got == [9, 2, 9]


def test_plateau_with_two_objectives_waits_for_both():
    curves = [
        lambda step: {"loss": 1, "cost": max(5 - step, 0)},
        lambda step: {"loss": step % 2, "cost": 1 - step % 2},
        lambda step: {"loss": -step, "cost": step},
    ]
    assert lengths(pt.Plateau(3), curves, 20, metrics=["loss", "cost"]) == [8, 5, 20]


def test_target_ends_the_sweep():
    done = simulate(pt.Target(0), [5, lambda step: 3 - step, 1], 9)
    assert (done.sweep.stop_reason, done.state.best.id, done.state.best.step) == (
        "target reached",
        1,
        3,
    )
    assert len(done.state.trials) == 2


@pytest.mark.parametrize("scheduler", [pt.HyperBand(max_t=9), pt.PBT(explore=dict)])
def test_pausing_without_checkpoints_is_a_clear_error(scheduler):
    with pytest.raises(pt.SweepError, match="never saved a checkpoint"):
        simulate(scheduler, [1, 2], 5, checkpoint_every=0)


def test_pbt_changes_only_what_it_is_given_and_within_bounds():
    space = {
        "opt": {"lr": pt.uniform(0.5, 1), "size": pt.choice([1, 2, 4])},
        "k": pt.randint(0, 99),
    }
    mutations = {"opt": {"lr": pt.uniform(0.5, 1), "size": [1, 2, 4]}}
    pbt = pt.PBT(mutations=mutations, quantile=0.5)
    done = Simulation(
        space, lambda c, _: -c["opt"]["lr"], trials=6, steps=15, schedulers=[pbt]
    ).run()
    first = {r["params"]["k"] for r in done.journal if r["event"] == "trial"}
    for config in (done.space.config(trial.point) for trial in done.state.trials):
        assert config["k"] in first and config["opt"]["size"] in (1, 2, 4)
        assert 0.5 <= config["opt"]["lr"] <= 1
    assert done.state.best.metrics["loss"] == -1


@pytest.mark.parametrize(
    ("make", "refusal"),
    [
        (lambda: pt.ASHA(max_t=2, grace_period=3), "grace_period"),
        (lambda: pt.HyperBand(reduction_factor=1), "reduction_factor"),
        (lambda: pt.MedianStopping(min_samples=0), "min_samples"),
        (lambda: pt.PBT(quantile=0.9), "quantile"),
        (lambda: pt.PBT(), "nothing to change"),
        (lambda: pt.PBT(mutations={"lr": [1]}), "'lr', which the space lacks"),
        (lambda: pt.PBT(mutations={"n": pt.uniform(2, 1)}), r"mutations\['n'\].*swap"),
    ],
)
def test_bad_settings_are_refused(make, refusal):
    with pytest.raises(ValueError, match=refusal):
        simulate(make(), [1], 1)
