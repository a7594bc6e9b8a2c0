"""Progress is shown in the way that suits a pipe, a terminal or a notebook."""

import contextlib
import io
import os
import subprocess
import sys

import nbclient
import nbformat
import pytest
from rich.console import Console
from support.processes import write_script

from procpool_tune.views.live import panel
from procpool_tune.views.summary import Best, Summary, WorkerRow


def test_piped_progress_shows_the_first_failure_and_a_summary(hostile, capfd):
    hostile(progress=True)
    stdout, stderr = capfd.readouterr()
    assert stdout == "" and "\x1b" not in stderr and stderr.count("Traceback") == 1
    assert all(part in stderr for part in ("Best: ", "1 failed: ValueError: =[red]", "Folder: "))


def panel_lines(trials, text):
    """Draw the panel of a sweep with two workers at 80 columns, with `text` for every name."""
    counts = {"completed": trials, "timed_out": trials}
    workers = [
        WorkerRow(n, ["GPU-" + "a" * 36], "running", trials, 5, 1, 60, 0.25, {"lr": text * 3})
        for n in range(2)
    ]
    best = Best(trials, {text: 0.1}, {text: "x" * trials})
    console = Console(file=io.StringIO(), width=80)
    console.print(panel(Summary("train", trials, 2 * trials, counts, 9, 99, best, workers, [])))
    return console.file.getvalue().splitlines()


def test_the_panel_keeps_its_size_however_many_trials_there_are(text):
    small, large = panel_lines(10, text), panel_lines(100_000, text)
    assert len(small) == len(large) == 7 and max(map(len, large)) <= 80
    assert "ETA 1m39s" in large[0] and "1m00s" in large[6]


def test_the_panel_does_not_read_users_text_as_markup(text):
    lines = panel_lines(100_000, text)
    assert "=[red]" in lines[2] and "0.25  lr==[red]" in lines[6]


def test_a_terminal_gets_the_live_display_and_piped_output_stays_piped():
    script = write_script("""
        import sys
        import procpool_tune as pt
        from support.waiting import wait_for_file

        def stop(trial, metrics):
            print("to the pipe")

        pt.run(lambda c: wait_for_file("seen") or pt.report(loss=1), {}, timeout=99, stop=stop,
               gpus_per_trial=0)
        assert sys.stderr is sys.__stderr__
    """)
    terminal, theirs = os.openpty()
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "80"}
    process = subprocess.Popen(
        [sys.executable, script], stdout=subprocess.PIPE, stderr=theirs, env=env
    )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(terminal, "rb", buffering=0) as screen:
        while data := screen.read(4096):
            shown += data
            if b"deadline in" in shown and b"1 running" in shown:
                open("seen", "w").close()
    assert (process.communicate()[0], process.returncode) == (b"to the pipe\n", 0)
    assert b"\x1b[2K" in shown and b"Best: loss=1" in shown


@pytest.mark.needs_extras
def test_a_real_jupyter_kernel_runs_a_sweep_and_updates_one_output():
    cells = [
        "import procpool_tune as pt\nclass Model:\n    scale = 2\n"
        "def train(config):\n    return Model.scale / config['x']",
        "results = pt.run(train, {'x': pt.grid_search([0, 1, 2])}, gpus_per_trial=0)",
        "results",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.execute(notebook, timeout=120, extra_arguments=["--HistoryManager.enabled=False"])
    (display,), (results,) = (cell.outputs for cell in notebook.cells[1:])
    assert "return Model.scale / config['x']" in display.data["text/plain"]
    assert "Best: value=1 (trial 2)" in display.data["text/plain"]
    assert "<td>2</td><td>completed</td>" in results.data["text/html"]


@pytest.mark.needs_extras
def test_results_as_a_data_frame_have_a_column_for_each_metric_and_parameter(hostile, text):
    results = hostile()
    frame = results.to_dataframe()
    assert list(frame["trial_id"]) == list(frame["config/n"]) == list(range(8))
    assert frame[text].min() == 1 and frame["nested.a"][0] == 1


def test_results_show_as_one_line_or_as_html_with_users_text_escaped(hostile):
    results = hostile()
    assert repr(results).startswith("<Results of 8 trials: 7 completed, 1 failed; best ")
    assert "\x1b" not in repr(results) and "<img" not in results._repr_html_()
