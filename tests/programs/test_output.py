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
    run = metric_sources.ProgramRun(
        pt.get_context(), objectives, compiled, steps, print, None, list, bool
    )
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
        ("\n\rloss=3\x1b[A\n\rloss=3\x1b[A\n\rloss=2\x1b[A", LOSS, [(3,), (2,)], {}),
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


@pytest.mark.parametrize(
    ("pattern", "lines", "values"),
    [
        (r"loss (\d+\.\d{4})", ["loss 0.5123", "loss nan", "loss nan"], "0.5123 nan nan"),
        (r"loss ([\d.]+)", ["loss 0.5", "loss -0.25", "loss -1e-3."], "0.5 -0.25 -0.001"),
        (r"loss\D*([\d.]+)", ["loss: -2", "loss-3", "lr -1, loss 4"], "-2 3 4"),
        (r"loss -([\d.]+)", ["loss -2"], "2"),
        (r"loss (\S+)", ["loss 3.1, acc 1", "loss (2)", "loss 85%", "loss 1."], "3.1 2 85 1"),
        (r"loss (\S+)", ["loss tensor(0.5, grad_fn=<Mean>)", "loss tensor([-2.])"], "0.5 -2"),
        (r"loss (\S+)", ["loss np.float64(1e-05)", "loss tensor([1., 2.])", "loss 1,5"], "1e-05"),
    ],
)
def test_a_pattern_takes_the_number_that_was_printed(pattern, lines, values):
    reports, _ = steps_of("\n".join(lines), {"loss": pattern}, ["loss"], 100)
    assert " ".join(str(report["loss"]) for report in reports) == values


def test_text_in_place_of_numbers_is_warned_of_while_the_program_runs(capsys):
    steps_of("loss=1,5x\nloss=2x\nloss=3x\n", {"loss": r"loss=(\S+)"}, ["loss"], 100)
    assert capsys.readouterr().out.count("took '1,5x', which is not a number") == 1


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
        (2, "╭─ Error ─╮\n│ No such │\n│ option. │\n╰─────────╯\n", "error", "2: No such option."),
        (1, "x.InstantiationException: In 'm':\nKeyError('a')\n", "error", "'m': KeyError('a')"),
        (
            1,
            "RuntimeError: CUDA out of memory.\nTraceback (most recent call last):\n"
            + "  frame\n" * 30
            + "subprocess.CalledProcessError: Command 'x' returned non-zero exit status 1.\n",
            "gpu_memory",
            "1: RuntimeError: CUDA",
        ),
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
