"""What programs and functions give to the real TensorBoard writers and MLflow is heard."""

import sys
from pathlib import Path

import pytest
from support import sweeps
from support.processes import python, run_confined, write_script

import procpool_tune as pt

WRITER = "from tensorboardX import SummaryWriter\nwriter = SummaryWriter(write_to_disk=False)\n"


@pytest.fixture(autouse=True)
def without_torch(monkeypatch, request):
    """Keep tensorboardX from importing torch, which would take seconds in each trial."""
    if not request.node.get_closest_marker("needs_extras"):
        Path("torch.py").write_text("raise ImportError")
        monkeypatch.syspath_prepend(Path.cwd())


def program(source, *arguments, **options):
    script = write_script(WRITER + source, "train.py")
    return pt.command([sys.executable, script, *arguments], **options)


def losses(trial):
    return [step["loss"] for step in trial.history]


def test_a_program_s_scalars_are_its_steps(run):
    source = """
for epoch in range(3):
    writer.add_scalar("loss", 9 - epoch, 100 * epoch)
    writer.add_scalars("acc", {"val": epoch}, global_step=100 * epoch)
"""
    (trial,) = run(program(source), metric="loss", step_by="global_step")
    assert [(s["loss"], s["acc/val"]) for s in trial.history] == [(9, 0), (8, 1), (7, 2)]
    assert trial.progress == 200


def test_a_silent_program_is_judged_and_stopped_on_its_first_value():
    fn = program("import procpool_tune, time\nwriter.add_scalar('loss', 1)\ntime.sleep(999)")
    (trial,) = sweeps.run(fn, metric="loss", stop={"training_iteration": 1})
    assert (trial.status, losses(trial)) == ("stopped", [1])


def test_a_program_that_fails_keeps_its_last_step():
    (trial,) = sweeps.run(program("writer.add_scalar('loss', 1)\n1 / 0"), metric="loss")
    assert (trial.status, losses(trial)) == ("failed", [1])


RANKED = """
import os, sys
writer.add_scalar("loss", int(os.environ["LOCAL_RANK"]))
assert "procpool_tune" not in sys.modules
"""


def test_a_child_is_heard_without_our_package_and_only_rank_0_counts():
    write_script(WRITER + RANKED, "a.py")
    source = f"for rank in 1 0 2; do LOCAL_RANK=$rank '{sys.executable}' a.py; done"
    (trial,) = sweeps.run(pt.command(["sh", "-c", source]), metric="loss")
    assert (trial.status, losses(trial)) == ("completed", [0])


@pytest.mark.parametrize(
    ("giving", "metrics"),
    [
        ("print('loss', epoch)", {"loss": r"loss (\S+)"}),
        ("import procpool_tune; procpool_tune.report(loss=epoch)", None),
        ("""print('procpool_tune: {"loss": %d}' % epoch)""", None),
    ],
)
def test_a_program_that_gives_its_objective_itself_counts_as_if_it_had_no_logger(giving, metrics):
    source = f"""
for epoch in range(3):
    for batch in range(5):
        writer.add_scalar("loss", 99)
    {giving}
"""
    fn = program(source, metrics=metrics)
    for trial in sweeps.run(
        fn, metric="loss", scheduler=pt.ASHA(max_t=4), num_samples=2, max_workers=1
    ):
        assert trial.history == [{"loss": n, "training_iteration": n + 1} for n in range(3)]


def test_a_logged_value_never_stands_in_for_a_pattern_that_did_not_match():
    with pytest.warns(pt.SweepWarning):
        fn = program("writer.add_scalar('loss', 0.1)", metrics={"loss": r"loss (\S+)"})
        assert sweeps.run(fn, metric="loss")[0].history == []


def test_a_stop_that_comes_too_late_for_held_steps_is_explained():
    fn = program("from procpool_tune import report\nfor n in (1, 2): writer.add_scalar('loss', n)")
    with pytest.warns(pt.SweepWarning, match="before it could be stopped early"):
        assert losses(sweeps.run(fn, metric="loss", stop={"training_iteration": 1})[0]) == [1]


def test_a_signal_handler_may_log_in_the_middle_of_a_call():
    source = """
import signal, socket
signal.signal(signal.SIGUSR1, lambda *_: writer.add_scalar("loss", 2))
def interrupted(self, data):
    del socket.socket.sendall
    signal.raise_signal(signal.SIGUSR1)
    self.sendall(data)
socket.socket.sendall = interrupted
writer.add_scalar("loss", 1)
"""
    assert losses(sweeps.run(program(source), metric="loss", timeout=60)[0]) == [1, 2]


def test_a_function_s_forked_child_adds_its_own_steps_and_not_its_parent_s():
    source = """
        import os, procpool_tune as pt
        from tensorboardX import SummaryWriter

        def train(config):
            writer = SummaryWriter(write_to_disk=False)
            writer.add_scalar("loss", 1)
            if not os.fork():
                writer.add_scalar("other", 0)
                writer.add_scalar("loss", 2)
                os._exit(0)
            os.wait()

        pt.run(train, {}, metric="loss", path="out")
    """
    python(write_script(source))
    assert sorted(losses(pt.load("out")[0])) == [1, 2]


def test_with_no_objective_a_trial_has_the_last_values_that_it_logged():
    (trial,) = sweeps.run(program("writer.add_scalar('a', 1); writer.add_scalar('a', 2)"))
    assert trial.metrics["a"] == 2


def test_a_function_that_only_logs_is_stopped_as_it_goes():
    script = write_script("""
        import procpool_tune as pt, itertools
        from tensorboardX import SummaryWriter

        def train(config):
            writer = SummaryWriter(pt.get_context().directory, write_to_disk=False)
            for epoch in itertools.count():
                writer.add_scalar("loss", epoch)

        pt.run(train, {}, metric="loss", stop=dict(training_iteration=3), path="out", timeout=60)
    """)
    python(script)
    assert losses(pt.load("out")[0]) == [0, 1, 2]


@pytest.mark.parametrize("options", [{}, sweeps.REUSE])
def test_a_function_s_logger_counts_only_where_nothing_else_gives_the_objective(run, options):
    def train(config):
        from tensorboardX import SummaryWriter

        writer = SummaryWriter(write_to_disk=False)
        for loss in (9, 8):
            writer.add_scalar("loss", loss)
        if config["how"] == "report":
            pt.report(loss=1)
        return {"number": 2, "dict": {"loss": 3}, "other": {"size": 5}}.get(config["how"])

    space = {"how": pt.grid_search(["report", "number", "dict", "other", "nothing"])}
    with pytest.warns(pt.SweepWarning, match="returned 2, which counts as its 'loss'"):
        results = run(train, space, metric="loss", max_workers=1, **options)
    assert list(map(losses, results)) == [[1], [2], [3], [9, 8], [9, 8]]
    assert results[3].metrics["size"] == 5


@pytest.mark.needs_extras
def test_torch_s_writer_and_mlflow_are_heard_and_a_value_given_to_both_counts_once():
    source = """
        import mlflow, torch
        from torch.utils.tensorboard import SummaryWriter
        mlflow.set_tracking_uri("sqlite:///runs.db")
        writer = SummaryWriter()
        for epoch in (1, 2):
            mlflow.log_metric("loss", 1 / epoch, step=epoch - 1)
            writer.add_scalar("loss", 1 / epoch, epoch)
            writer.add_scalar("norm", torch.tensor([3.0], requires_grad=True) * epoch)
            mlflow.log_metrics({"acc": epoch}, step=epoch - 1)
    """
    sweep = f"""
        import sys, procpool_tune as pt
        fn = pt.command([sys.executable, {write_script(source, "train.py")!r}])
        pt.run(fn, {{}}, metric="loss", step_by="step", path="out")
    """
    run_confined(write_script(sweep), MLFLOW_DISABLE_TELEMETRY="true")
    (trial,) = pt.load("out")
    steps = [[step[name] for name in ("loss", "norm", "acc", "step")] for step in trial.history]
    assert steps == [[1, 3, 1, 0], [0.5, 6, 2, 1]], trial.error
