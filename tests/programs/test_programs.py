"""Real programs as trials."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from support import sweeps
from support.processes import run_confined, start_script, write_script
from support.sweeps import recycle_reasons, statuses
from support.waiting import is_alive, wait_for_file

import procpool_tune as pt

LOSS = {"loss": r"loss=(\S+)"}


def script(source, *arguments, metrics=LOSS):
    write_script(source, "train.py")
    return pt.command([sys.executable, "train.py", *arguments], metrics=metrics)


def shell(source, *arguments, metrics=LOSS):
    return pt.command(["sh", write_script(source, "train.sh"), *arguments], metrics=metrics)


def test_a_value_is_one_argument_and_stays_text(run, text):
    values = [text, "a b", "$(touch made) `id` *", "{x} ${HOME} {{", "", "--x=é\n"]
    arguments = [
        "{x}",
        "--n={o.n:.1f}",
        "{{{o.l}}}",
        "{o.l.1}",
        "{seed}",
        "{directory}",
        "{checkpoint}",
    ]
    fn = script("import json, sys; print(json.dumps(sys.argv[1:]))", *arguments, metrics=None)
    results = run(fn, {"x": pt.grid_search(values), "o": {"n": 0.26, "l": [1, None]}})
    for trial, value in zip(results, values, strict=True):
        of_trial = [str(trial.seed), str(trial.directory), ""]
        assert json.loads(trial.log) == [value, "--n=0.3", "{[1,null]}", "None", *of_trial]


def test_an_entry_that_a_config_lacks_takes_its_option_with_it():
    options = pt.grid_search([{"name": "adam"}, {"name": "sgd", "m": 0.9}])
    results = sweeps.run(pt.command("echo --m {o.m} --k={o.m} '{o.name} x'"), {"o": options})
    assert [trial.log for trial in results] == ["adam x\n", "--m 0.9 --k=0.9 sgd x\n"]


@pytest.mark.parametrize(
    ("argv", "metrics", "space", "text"),
    [
        ("no-such-program", None, {}, "cannot find a program 'no-such-program'"),
        (f"{sys.executable} absent.py", None, {}, "there is no 'absent.py'"),
        ("echo {rl}", None, {"lr": 1, "rl2": 1}, r"\{rl\} is not in the space; did you mean"),
        ("echo {", None, {}, "write it twice"),
        ("echo a > b", None, {}, "needs a shell"),
        ("echo", {"a": "("}, {}, "the pattern for 'a' is not valid"),
        ("echo", {"a": "(a)(b)"}, {}, "has 2 groups"),
        ("echo {f}", None, {"f": pt.choice([len])}, "a command line cannot carry"),
    ],
)
def test_a_bad_command_fails_before_any_trial(argv, metrics, space, text):
    with pytest.raises((TypeError, ValueError), match=text):
        sweeps.run(pt.command(argv, metrics=metrics), space)
    assert os.listdir() == []


def test_an_unused_parameter_or_pattern_or_warm_start_is_warned_of_once():
    with pytest.warns(pt.SweepWarning) as caught:
        sweeps.run(shell("echo Loss: 1"), {"lr": pt.uniform(0, 1)}, num_samples=4, warm_start=True)
    unused, cold, unmatched = (str(warning.message) for warning in caught)
    assert "has no {lr}" in unused and "warm_start has no effect" in cold
    assert "matched nothing" in unmatched and unmatched.endswith("\n  Loss: 1")


def test_each_way_to_end_has_its_status_and_costs_no_worker(run):
    source = """
        import ctypes, sys
        print("loss=1")
        if sys.argv[1] == "raise":
            raise ValueError("too large")
        if sys.argv[1] == "gpu":
            raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
        if sys.argv[1] == "segfault":
            ctypes.string_at(0)
        sys.exit({"zero": 0, "three": 3, "text": "no data"}[sys.argv[1]])
    """
    ways = ["zero", "three", "text", "raise", "gpu", "segfault"]
    results = run(script(source, "{how}"), {"how": pt.grid_search(ways)})
    assert statuses(results) == ["completed", *["failed"] * 3, "out_of_memory", "crashed"]
    assert [trial.error.splitlines()[0] for trial in results[1:4]] == [
        "the program exited with code 3: loss=1",
        "the program exited with code 1: no data",
        "the program exited with code 1: ValueError: too large",
    ]
    assert "procpool_tune" not in results[3].error and "line 9" in results[5].error
    assert {trial.metrics["loss"] for trial in results} == {1} and not recycle_reasons(results)


def test_a_hung_python_child_shows_its_stack_and_keeps_its_last_step(run):
    source = """
        import ctypes, os, subprocess
        print("loss=1", subprocess.Popen(["sleep", "999"], start_new_session=True).pid)
        def stuck():
            ctypes.PyDLL(None).sleep(999)
        stuck()
    """
    fn = script(source, metrics=LOSS | {"acc": r"acc=(\S+)"})
    (trial,) = run(fn, metric="loss", stall_timeout=3)
    assert trial.status == "timed_out" and trial.metrics["loss"] == 1
    assert "in stuck\n    ctypes.PyDLL(None).sleep(999)" in trial.error
    assert not is_alive(trial.log.split()[1]) and "Aborted" not in trial.error


def test_output_that_c_would_hold_back_arrives_at_once():
    source = "import ctypes; c = ctypes.CDLL(None); c.printf(b'loss=1\\n'); c.sleep(999)"
    fn = pt.command(["env", "-u", "PYTHONUNBUFFERED", sys.executable, "-c", source], metrics=LOSS)
    assert statuses(sweeps.run(fn, stop={"training_iteration": 1}, timeout=60)) == ["stopped"]


def test_an_early_stop_is_sigterm_for_all_and_then_sigkill():
    child = """
        import os, signal, sys, time
        def save(*_):
            if sys.argv[1] == "heeds":
                time.sleep(0.2)
                print("loss=0 saved")
                os._exit(1)
        signal.signal(signal.SIGTERM, save)
        print("loss=2")
        time.sleep(999)
    """
    fn = shell(f'"{sys.executable}" {write_script(child, "child.py")} "$1"; true', "{how}")
    results = sweeps.run(
        fn, {"how": pt.grid_search(["heeds", "ignores"])}, stop={"training_iteration": 1}
    )
    assert statuses(results) == ["stopped"] * 2 and "saved" in results[0].log
    assert [trial.metrics["loss"] for trial in results] == [2, 2]


def test_memory_and_leftover_children_are_bounded():
    hog = f'"{sys.executable}" -c \'import time; a = b"x" * 400_000_000; time.sleep(999)\''
    fn = shell(f'if [ "$1" = hog ]; then {hog}; fi; sleep 999 & echo loss=$!', "{how}")
    results = sweeps.run(fn, {"how": pt.grid_search(["hog", "daemon"])}, memory_limit="200MB")
    assert statuses(results) == ["out_of_memory", "completed"]
    assert not is_alive(results[1].metrics["loss"])


CONTINUES = """
    import os, sys, pytest
    import procpool_tune as pt
    from support.sweeps import save, saved

    with pytest.raises(NotADirectoryError):
        pt.report(loss=1, checkpoint="absent")
    assert sys.argv[1] == str(pt.get_checkpoint() or "")
    assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
    for step in range(saved(0) + 1, 5):
        save(step, loss=1 / step, attempt=pt.get_context().attempt, id=pt.get_context().trial_id)
        if step == 2:
            sys.exit(1)
"""


def test_a_python_child_reports_and_continues_from_its_checkpoint(run):
    fn = script(CONTINUES, "{checkpoint}", metrics=None)
    for trial in run(fn, num_samples=2, max_retries=1):
        assert trial.status == "completed", trial.error
        assert [(r["attempt"], r["id"]) for r in trial.history] == [
            (n, trial.id) for n in (1, 1, 2, 2)
        ]


def test_any_program_can_checkpoint_and_be_paused():
    source = """
        step=0; [ -n "$1" ] && step=$(cat "$1/step")
        while [ $step -lt 4 ]; do
            step=$((step + 1)); mkdir -p "$2/$step"; echo $step > "$2/$step/step"
            echo "procpool_tune: {\\"x\\": $3, \\"at\\": $step, \\"checkpoint\\": \\"$2/$step\\"}"
        done
    """
    fn = shell(source, "{checkpoint}", "{directory}", "{x}", metrics=None)
    scheduler = pt.HyperBand(max_t=4, reduction_factor=2)
    results = sweeps.run(fn, {"x": pt.grid_search([3, 1, 2, 4])}, metric="x", scheduler=scheduler)
    assert [report["at"] for report in results.best.history] == [1, 2, 3, 4]
    assert results.best.config == {"x": 1} and results.best.attempts > 1


@pytest.mark.slow
def test_under_torchrun_each_step_counts_once_and_trials_do_not_collide():
    source = """
        import torch, torch.distributed as dist
        import procpool_tune as pt
        from support.sweeps import barrier, save

        dist.init_process_group("gloo")
        barrier(2)
        dist.all_reduce(total := torch.tensor(dist.get_rank() + 1 + pt.get_context().trial_id))
        for step in range(2):
            save(dist.get_rank(), loss=total)
        dist.destroy_process_group()
    """
    sweep = f"""
        import sys, procpool_tune as pt
        from support.sweeps import run, saved
        argv = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        argv.append({write_script(source, "train.py")!r})
        for trial in run(pt.command(argv), num_samples=2):
            assert trial.status == "completed", trial.error
            assert [r["loss"] for r in trial.history] == [3 + 2 * trial.id] * 2
            assert saved(checkpoint=trial.checkpoint) == 0
    """
    assert run_confined(write_script(sweep)).stderr == ""


def test_a_change_to_a_module_that_the_script_imports_is_noticed():
    Path("helper.py").write_text("")
    fn = script("import helper; print('loss=1'); open('helper.py', 'a').write('#')")
    with pytest.warns(pt.SweepWarning, match="the file helper.py has changed"):
        sweeps.run(fn, num_samples=2, max_workers=1)


def test_a_command_can_be_called_by_hand_or_by_a_function(capfd):
    fn = shell('echo "loss=$1"', "{x}")
    fn({"x": 3})
    assert capfd.readouterr().out == "loss=3\n"
    assert sweeps.run(lambda config: fn({"x": config["x"] * 2}), {"x": 2})[0].metrics["loss"] == 4


def test_an_interrupted_command_runs_again():
    source = """
        import procpool_tune as pt
        fn = pt.command(["sh", "-c", "[ -e began ] || {{ touch began; sleep 999; }}"])
        print(pt.run(fn, {}, gpus_per_trial=0, path="out", resume=True)[0].status)
    """
    with start_script(source) as first:
        wait_for_file("began")
        first.send_signal(signal.SIGTERM)
    assert statuses(pt.load("out")) == ["interrupted"]
    assert start_script(source).communicate()[0] == "completed\n"


def test_a_function_that_exits_with_0_after_a_report_has_completed():
    def train(config):
        if config["how"] != "silent":
            pt.report(loss=1)
        if config["how"] == "signalled":
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            signal.raise_signal(signal.SIGTERM)
        sys.exit(config["how"] == "error")

    results = sweeps.run(train, {"how": pt.grid_search(["clean", "silent", "signalled", "error"])})
    assert statuses(results) == ["completed", "failed", "failed", "failed"]


def test_both_streams_keep_their_order_to_the_last_line():
    source = """
        exec > >(sleep 0.05; cat) 2>&1
        for n in 1 2 3 4 5 6; do echo loss=$n >&$((n % 2 + 1)); done
    """
    (trial,) = sweeps.run(pt.command(["bash", write_script(source, "t.sh")], metrics=LOSS))
    assert [report["loss"] for report in trial.history] == [1, 2, 3, 4, 5, 6]


def test_a_line_that_rich_prints_is_not_wrapped_before_its_value():
    fn = script("import rich; rich.print('word ' * 15 + 'loss 1')", metrics={"loss": r"loss (\S+)"})
    assert sweeps.run(fn)[0].metrics["loss"] == 1


def test_a_match_that_is_no_number_does_not_hide_a_crash():
    crashes, garbles = sweeps.run(
        script("import sys; print(f'loss={1 / int(sys.argv[1])}x')", "{x}"),
        {"x": pt.grid_search([0, 1])},
    )
    assert "ZeroDivisionError" in crashes.error.splitlines()[0]
    assert "took '1.0x', which is not a number" in garbles.error
