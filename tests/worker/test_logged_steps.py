"""Which steps a trial's calls of its loggers make."""

import pytest

from procpool_tune import limits
from procpool_tune.script_state.capture.bytecode import may_return
from procpool_tune.worker.logged_steps import LoggedSteps


class Attempt:
    def __init__(self, objectives=("loss",), step_by=None, may_give=False):
        self.reports, self.given = [], set()
        self.steps = LoggedSteps(
            objectives,
            step_by,
            given=lambda: self.given,
            may_give=lambda: may_give,
            report=self.reports.append,
            progressed=lambda: None,
        )

    def log(self, calls, logger="a", step=None):
        """Log calls that are written as "loss=1,acc=2 loss=3", with spaces between the calls."""
        for call in calls.split():
            pairs = (pair.split("=") for pair in call.split(","))
            self.steps.log(logger, {name: int(text) for name, text in pairs}, step)
        return self

    def finish(self):
        rest = self.steps.finish(has_other_metrics=bool(self.given))
        return self.shown(), rest

    def shown(self):
        return " ".join(",".join(f"{k}={v}" for k, v in sorted(r.items())) for r in self.reports)


@pytest.mark.parametrize(
    ("calls", "steps", "rest"),
    [
        ("loss=3 loss=3 loss=1", "loss=3 loss=3 loss=1", {}),
        ("loss=3 acc=1 loss=2 acc=5", "acc=1,loss=3 acc=5,loss=2", {}),
        ("acc=1 loss=3 acc=5 loss=2", "acc=1,loss=3 acc=5,loss=2", {}),
        (
            "t=1 t=2 loss=3 acc=1 t=3 loss=2 acc=5 t=4",
            "acc=1,loss=3,t=2 acc=5,loss=2,t=3",
            {"t": 4},
        ),
        ("size=9 loss=3 loss=2 test=1", "loss=3,size=9 loss=2,size=9", {"test": 1}),
        ("acc=1 acc=2", "", {"acc": 2}),
    ],
)
def test_each_value_of_the_objective_is_a_step_with_the_numbers_beside_it(calls, steps, rest):
    assert Attempt().log(calls).finish() == (steps, rest)


def test_after_the_first_a_step_is_reported_as_soon_as_it_is_whole():
    assert Attempt().log("loss=3 acc=1 loss=2").shown() == "acc=1,loss=3"
    assert Attempt().log("loss=3 acc=1 loss=2 acc=5").shown() == "acc=1,loss=3 acc=5,loss=2"


def test_a_value_counts_once_however_many_loggers_get_it():
    attempt = Attempt()
    for call in ("loss=3,acc=1", "loss=2,acc=5"):
        attempt.log(call, "a").log(call.replace(",", " "), "b", step=7)
    assert attempt.finish() == ("acc=1,loss=3 acc=5,loss=2", {})


@pytest.mark.parametrize("name", ["step", "global_step", "_step"])
def test_a_logger_s_own_step_ends_a_step_and_can_measure_progress(name):
    attempt = Attempt(step_by=name).log("loss=3", step=10).log("t=1 loss=2", step=20)
    attempt.finish()
    assert attempt.reports == [{"loss": 3, name: 10}, {"loss": 2, "t": 1, name: 20}]


def test_without_a_step_the_calls_are_counted_as_w_and_b_does():
    assert Attempt(step_by="_step").log("t=1 t=2 loss=3").finish()[0] == "_step=2,loss=3,t=2"


def test_the_summary_makes_no_step_and_has_the_last_word():
    attempt = Attempt().log("loss=1 loss=2")
    attempt.steps.summary({"loss": 1})
    assert attempt.finish() == ("loss=1 loss=2", {"loss": 1})


def test_an_old_value_of_one_objective_is_not_repeated_beside_another():
    assert Attempt(("a", "b")).log("a=1,b=2 a=3").finish()[0] == "a=1,b=2 a=3"


def test_logged_steps_are_dropped_if_the_trial_gives_the_objective_itself():
    attempt = Attempt(may_give=True).log("loss=3 loss=2 loss=1 acc=1")
    attempt.given.add("loss")
    assert attempt.finish() == ("", {})


def test_held_steps_count_at_the_end():
    attempt = Attempt(may_give=True).log("loss=3 loss=2")
    assert attempt.shown() == "" and attempt.finish()[0] == "loss=3 loss=2"


def test_with_no_objective_the_last_values_count_only_if_nothing_else_came():
    assert Attempt(()).log("a=1 a=2").finish() == ("", {"a": 2})
    attempt = Attempt(()).log("a=1")
    attempt.given.add("b")
    assert attempt.finish() == ("", {})


def test_names_past_the_limit_are_dropped_but_not_the_objective():
    attempt = Attempt().log(" ".join(f"n{n}=1" for n in range(limits.METRIC_NAMES + 9)))
    attempt.log("loss=1").finish()
    assert len(attempt.reports[0]) == limits.METRIC_NAMES + 1


def only_logs(config):
    with open(config) as file:
        if file.read():
            return
    print(config)


def yields(config):
    yield


@pytest.mark.parametrize(
    ("fn", "answer"),
    [
        (only_logs, False),
        (yields, True),
        (lambda c: c or None, True),
        (lambda c: 1, True),
        (len, True),
    ],
)
def test_only_a_function_that_can_return_nothing_is_known_to(fn, answer):
    assert may_return(fn) is answer
