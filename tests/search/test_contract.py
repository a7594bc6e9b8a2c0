"""What every searcher promises. No process runs here: the proposer is driven directly."""

import statistics

import optuna
import pytest
from support.searching import SQUARE, Search, bowl

import procpool_tune as pt
from procpool_tune.search.base import is_milestone

NAMES = ["auto", "tpe", "hyperopt", "cmaes", "nsga2", "optuna"]
WITH_CHOICES = [name for name in NAMES if name != "cmaes"]
every_searcher = pytest.mark.parametrize("name", NAMES)


@every_searcher
@pytest.mark.parametrize("in_flight", [1, 8])
def test_a_searcher_closes_in_on_the_optimum(name, in_flight):
    configs = Search(name, SQUARE).run(bowl, 200, in_flight)
    # Random search would give 0.5.
    assert statistics.median(map(bowl, configs[-50:])) < 0.3
    assert len({(config["x"], config["y"]) for config in configs}) == 200


@every_searcher
def test_a_searcher_learns_in_one_dimension(name):
    configs = Search(name, {"x": pt.uniform(0, 1)}).run(bowl, 120)
    assert statistics.median(map(bowl, configs[-30:])) < 0.15


@every_searcher
def test_every_kind_of_number_stays_in_its_range(name):
    space = {
        "u": pt.uniform(-1, 1),
        "q": pt.quniform(0.1, 0.7, 0.2),
        "l": pt.loguniform(1e-9, 1e9),
        "ql": pt.qloguniform(1, 100, 5),
        "i": pt.randint(-3, 3),
        "qi": pt.qrandint(0, 100, 25),
        "li": pt.lograndint(1, 1_000),
        "qli": pt.qlograndint(8, 64, 8),
        "n": pt.randn(5, 1),
        "qn": pt.qrandn(0, 10, 2),
        "only": pt.randint(4, 5),
        "fixed": pt.uniform(2, 2),
        "single": pt.choice(["a"]),
        "grid": pt.grid_search([1, 2]),
    }
    for c in Search(name, space).run(lambda c: -c["u"] - c["i"], 80):
        assert -1 <= c["u"] < 1 and 1e-9 <= c["l"] < 1e9 and (c["only"], c["fixed"]) == (4, 2)
        assert c["q"] in (0.2, 0.4, 0.6) and c["ql"] % 5 == c["qn"] % 2 == c["qli"] % 8 == 0
        assert c["i"] in range(-3, 3) and c["qi"] in range(0, 101, 25) and 1 <= c["li"] < 1_000
        assert {type(c[key]) for key in ("i", "qi", "li", "qli")} == {int}


def configs_after_two_points(name, seed):
    return Search(name, SQUARE, seed=seed, points=[{"x": 0.1, "y": 1}, {"y": 0}]).run(bowl, 30)


@every_searcher
def test_given_points_come_first_even_if_they_are_partial(name):
    configs = configs_after_two_points(name, seed=1)
    assert configs[0] == {"x": 0.1, "y": 1} and configs[1]["y"] == 0


@every_searcher
def test_the_seed_decides_the_configs(name):
    first, again, other = (configs_after_two_points(name, seed) for seed in (1, 1, 2))
    assert first == again != other


# "auto" goes back to where trials are cut short, since they cost little. See test_gp.py.
@pytest.mark.parametrize(
    ("name", "bad"),
    [(name, (None,)) for name in NAMES] + [(name, ((-100.0,), 1, True)) for name in NAMES[1:]],
)
def test_a_searcher_avoids_where_trials_fail_or_are_cut_short(name, bad):
    configs = Search(name, SQUARE).run(lambda c: bad if c["x"] < 0.5 else ((c["y"],), 9), 200)
    assert sum(config["x"] < 0.5 for config in configs[-100:]) < 35


@every_searcher
def test_a_searcher_picks_up_its_knowledge_after_a_resume(name):
    before, after = Search(name, SQUARE), Search(name, SQUARE, seed=1)
    before.run(bowl, 150)
    for observation in before.told:
        after.proposer.tell(observation)
    assert statistics.median(map(bowl, after.run(bowl, 7, first=150))) < 0.3


@every_searcher
@pytest.mark.parametrize("in_flight", [1, 4])
def test_a_searcher_repeats_no_config_while_others_are_untried(name, in_flight):
    search = Search(name, {"a": pt.randint(0, 3), "b": pt.quniform(0, 1, 1)})
    configs = search.run(lambda config: config["a"], 40, in_flight)
    assert len({tuple(config.values()) for config in configs[:6]}) == 6
    (warning,) = search.proposer.take_warnings()
    assert "all 6 configs" in warning


@pytest.mark.parametrize("name", WITH_CHOICES)
def test_a_searcher_learns_within_a_conditional_space(name):
    space = {"model": pt.choice([{"x": pt.uniform(0, 1)}, {"depth": pt.randint(1, 999)}, None])}
    losses = []

    def judge(config):
        losses.append(bowl(config["model"]) if "x" in (config["model"] or ()) else 1.0)
        return losses[-1]

    Search(name, space).run(judge, 200)
    # Random search would give 0.78.
    assert statistics.mean(losses[-80:]) < 0.6


@pytest.mark.parametrize("name", ["auto", "tpe", "nsga2", "optuna"])
def test_a_searcher_approaches_a_pareto_front_despite_failures(name):
    def judge(c):
        return (None,) if c["x"] > 0.9 else ((c["x"] + 3 * c["y"], 1 - c["x"] + 3 * c["y"]),)

    configs = Search(name, SQUARE, objectives=2).run(judge, 200, in_flight=4)
    assert statistics.median(config["y"] for config in configs[-50:]) < 0.25


@pytest.mark.parametrize(
    ("name", "space", "objectives", "refusal"),
    [
        ("cmaes", {"act": pt.choice(["a", "b"])}, 1, "'act' is a choice"),
        ("cmaes", {"g": pt.grid_search([{"x": pt.randn()}, 1])}, 1, r"'g\[0\].x' is conditional"),
        ("cmaes", SQUARE, 2, "one objective"),
        ("hyperopt", SQUARE, 2, "one objective"),
        (pt.OptunaSearcher(optuna.samplers.CmaEsSampler()), {"c": pt.choice([1, 2])}, 1, "'c' is"),
    ],
)
def test_a_searcher_names_what_it_cannot_handle(name, space, objectives, refusal):
    with pytest.raises(ValueError, match=refusal):
        Search(name, space, objectives)


@every_searcher
def test_a_searcher_learns_to_keep_to_a_constraint(name):
    late = []
    for seed in (0, 1):
        search, feasible = Search(name, SQUARE, seed=seed), []
        for number in range(120):
            params = search.proposer.propose(number).params
            told = pt.Observation(number, params, (0.0,))
            told.violations = (0.7 - params["x"],)
            search.proposer.tell(told._replace(losses=(params["x"] + params["y"],)))
            feasible.append(params["x"] >= 0.7)
        late += feasible[60:]
    # Random search would give 0.3, and one that heeds only the loss nearly 0. The optimum is on the
    # constraint's edge, so a searcher that has found it falls on either side by chance.
    assert statistics.mean(late) > 0.4


def test_a_million_reports_give_a_searcher_under_a_hundred():
    assert sum(is_milestone(step, step - 1) for step in range(1, 10**6)) < 100
