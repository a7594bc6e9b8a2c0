"""A command line is split, and its absent entries are dropped, without changing its meaning."""

import pytest
from support.sweeps import run

import procpool_tune as pt
from procpool_tune.programs.command import split


@pytest.mark.parametrize(
    ("line", "word"),
    [('a --x="b | c"', "--x=b | c"), ('a --p="hi \'"', "--p=hi '"), ("a \\|", "|")],
)
def test_a_quoted_operator_or_quote_is_text(line, word):
    assert split(line) == ["a", word]


def test_an_operator_between_quoted_words_is_refused():
    with pytest.raises(ValueError, match="needs a shell"):
        split('a "b" | "c"')


def test_a_negative_number_is_not_dropped_with_the_absent_entry_after_it():
    results = run(pt.command("echo --bias -1 {a}"), pt.grid_search([{"a": 2}, {}]))
    assert [trial.log.strip() for trial in results] == ["--bias -1 2", "--bias -1"]


def test_a_port_that_is_in_use_comes_with_the_fix():
    (trial,) = run(pt.command(["sh", "-c", "echo name: EADDRINUSE; exit 1"]))
    assert "--main_process_port 0" in trial.error
