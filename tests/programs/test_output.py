"""What is made of a program's output, however it is cut into reads."""

import re

import pytest

import procpool_tune as pt
from procpool_tune.model.errors import ProgramFailed
from procpool_tune.programs import metric_sources
from procpool_tune.worker.failures import program_failure

LOSS, ACC, TRAIN = ({name: rf"\b{name}=([^\s,\]]+)"} for name in ("loss", "acc", "train"))


def steps_of(output, patterns, objectives, size):
    """Return the steps in output that arrives `size` bytes at a time, and the values left over."""
    reports = []
    steps = metric_sources.StepAssembler(
        objectives,
        report=lambda metrics, checkpoint: reports.append(metrics),
        progressed=lambda: None,
    )
    compiled = {name: re.compile(text) for name, text in patterns.items()}
    run = metric_sources.ProgramRun(pt.get_context(), objectives, compiled, steps, warn=print)
    sources = [metric_sources.JsonLines(run), metric_sources.PatternMatches(run)]
    lines = metric_sources.LineSplitter(lambda line: any(each.take_line(line) for each in sources))
    data = output.encode()
    for start in range(0, len(data), size):
        lines.feed(data[start : start + size])
    lines.end()
    steps.end_step()
    return reports, steps.pending


@pytest.mark.parametrize("size", [1, 7, 1_000])
@pytest.mark.parametrize(
    ("output", "patterns", "reports", "left"),
    [
        ("é loss=1\r\nloss=1\r\nloss=2.5e-1", LOSS, [(1,), (1,), (0.25,)], {}),
        ("\r1% loss=3]\r2% loss=3]\r3% loss=2]\r3% loss=2]\n", LOSS, [(3,), (2,)], {}),
        ("loss=3" + "\b" * 6 + "loss=2", LOSS, [(3,), (2,)], {}),
        ("\r1%\r  \rloss=4\n\r2% loss=4\n", LOSS, [(4,), (4,)], {}),
        ("loss=3\rloss=3\rloss=2\r", LOSS, [(3,), (2,)], {}),
        ("loss=\x1b[1;36m0.5\x1b[0m\b\b\n", LOSS, [(0.5,)], {}),
        ("loss=3\nacc=1\nloss=2\nacc=5\n", LOSS | ACC, [(3, 1), (2, 5)], {}),
        ("acc=1\nloss=3\nacc=5\nloss=2\n", LOSS | ACC, [(3, 1), (2, 5)], {}),
        (
            "acc=1\nacc=2\nloss=3\nacc=4\nacc=5\nloss=2\nacc=6",
            LOSS | ACC,
            [(3, 2), (2, 5)],
            {"acc": 6},
        ),
        ("loss=3\nloss=2\nacc=5\nloss=1\n", LOSS | ACC, [(3,), (2, 5), (1,)], {}),
        ("\racc=1\racc=2 loss=3\racc=4 loss=3\racc=4 loss=2", LOSS | ACC, [(3, 2), (2, 4)], {}),
        ('acc=7\nprocpool_tune: {"loss": 1}\n', ACC, [(1, 7)], {}),
        ("""+ echo 'procpool_tune: {"loss": 1}'\n..procpool_tune: {"loss": 1}""", {}, [(1,)], {}),
    ],
)
def test_output_becomes_steps(output, patterns, reports, left, size):
    wanted = [dict(zip(("loss", "acc"), values, strict=False)) for values in reports]
    assert steps_of(output, patterns, ["loss"], size) == (wanted, left)


def test_a_pattern_for_digits_misses_no_exponent_and_no_divergence():
    output = "loss 3.2E-05\nloss NaN\ninfo: loss -inf, lr 1\nloss none, acc nan\n"
    reports, _ = steps_of(output, {"loss": r"loss ([\d.]+)"}, [], 100)
    assert [str(report["loss"]) for report in reports] == ["3.2e-05", "nan", "-inf"]


def test_a_garbled_line_of_json_fails_the_trial():
    with pytest.raises(ProgramFailed, match="not a JSON"):
        steps_of('procpool_tune: {"a": .5}', LOSS, ["loss"], 100)


@pytest.mark.parametrize(
    ("code", "output", "cause", "headline"),
    [
        (1, "torch.OutOfMemoryError: CUDA out of memory.\n", "gpu_memory", "code 1"),
        (1, "CUDA out of memory, trying less\nKeyError: 'a'\n", "error", "KeyError: 'a'"),
        (
            1,
            "[rank1]: ValueError: no\nx.ChildFailedError: \n====\n",
            "error",
            "ValueError: no",
        ),
        (1, "Traceback\nMemoryError\n", "host_memory", "MemoryError"),
        (-6, "what():  std::bad_alloc\n", "host_memory", "SIGABRT"),
        (1, "MemoryError\nException ignored in x\nKeyError: 1\n", "host_memory", "Memory"),
        (1, "MemoryError\n" + "fine\n" * 30 + "diverged", "error", "1: diverged"),
        (-11, "", "crash", "SIGSEGV"),
        (143, "1%\r2%\n", "error", "code 143 (SIGTERM): 2%"),
    ],
)
def test_an_exit_code_and_the_last_output_give_a_cause_and_a_headline(
    code, output, cause, headline
):
    error = program_failure(code, output, killed_by_kernel=False)
    assert error.cause == cause
    assert headline in str(error).splitlines()[0]
