"""However the supervisor ends, it leaves no process, and a resume runs exactly what is left."""

import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support.processes import run_script, start_script, started_here
from support.sweeps import records, run, statuses
from support.waiting import is_alive, wait_for_file, wait_until

import procpool_tune as pt

SPACE = {"x": pt.uniform(0, 1), "g": pt.grid_search([1, 2])}

BLOCKS_AT_TRIAL_FOUR = """
    import os, signal, sys, time
    import procpool_tune as pt

    def train(config):
        number = pt.get_context().trial_id
        with open("calls", "a") as calls:
            print(number, file=calls)
        while number >= 4 and not os.path.exists("go"):
            try:
                if number == 4:
                    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
                open(f"blocked-{number}", "w").close()
                time.sleep(1000)
            except KeyboardInterrupt:
                pass
        return config["x"]

    pt.run(train, {"x": pt.uniform(0, 1), "g": pt.grid_search([1, 2])}, num_samples=5, seed=1,
           max_workers=2, gpus_per_trial=0, path="out", resume=True,
           warm_start=sys.argv[1] == "True")
"""


def blocked_sweep(warm_start=False):
    """Start a sweep, and wait until trials 0 to 3 have completed and trials 4 and 5 hang."""
    script = start_script(BLOCKS_AT_TRIAL_FOUR, warm_start)
    wait_for_file("blocked-4")
    wait_for_file("blocked-5")
    return script


def pre_empt(script):
    """Send SIGTERM to every process, as a cluster does, and to the supervisor last."""
    for process in started_here():
        if process.pid != script.pid:
            process.terminate()
    wait_until(lambda: any(r["change"] == "died" for r in records("out", "worker")))
    script.terminate()


ENDINGS = {
    "Ctrl-C": (lambda script: os.killpg(script.pid, signal.SIGINT), -signal.SIGINT),
    "Ctrl-C twice": (lambda script: [script.send_signal(2), script.send_signal(2)], -signal.SIGINT),
    "SIGTERM": (lambda script: script.terminate(), 143),
    "hang-up": (lambda script: script.send_signal(signal.SIGHUP), 129),
    "pre-emption": (pre_empt, 143),
    "SIGKILL": (lambda script: script.kill(), -signal.SIGKILL),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_stopped_sweep_resumes_with_exactly_its_unfinished_trials(ending, warm_start):
    end, code = ENDINGS[ending]
    script = blocked_sweep(warm_start)
    end(script)
    _, stderr = script.communicate()
    assert script.returncode == code
    assert ending == "SIGKILL" or "resume=True" in stderr
    wait_until(lambda: not started_here(), seconds=5)
    assert statuses(pt.load("out"))[:6] == ["completed"] * 4 + ["interrupted"] * 2

    Path("go").touch()
    run_script(BLOCKS_AT_TRIAL_FOUR, warm_start)
    resumed, whole = pt.load("out"), run(lambda c: c["x"], SPACE, num_samples=5, seed=1)
    assert [(t.config, t.metrics, t.seed) for t in resumed] == [
        (t.config, t.metrics, t.seed) for t in whole
    ]
    calls = Path("calls").read_text().split()
    assert [calls.count(str(number)) for number in range(6)] == [1, 1, 1, 1, 2, 2]


@pytest.mark.parametrize("phase", ["importing", "idle", "holding the GIL"])
def test_no_process_outlives_a_killed_supervisor(phase, warm_start):
    source = """
        import ctypes, os, subprocess, sys, time
        import procpool_tune as pt

        def block(where):
            if where == sys.argv[1]:
                if where != "idle":
                    subprocess.Popen(["sleep", "1000"], start_new_session=True)
                open("blocked", "w").close()
                ctypes.PyDLL(None).sleep(1000)

        class Import:
            def __reduce__(self):
                return block, ("importing",)

        space = {"a": Import(), "b": pt.sample_from(lambda: block("idle"))}
        pt.run(lambda config: block("holding the GIL"), space, num_samples=2, gpus_per_trial=0,
               tensorboard=True, warm_start=sys.argv[2] == "True")
    """
    script = start_script(source, phase, warm_start)
    wait_for_file("blocked")
    assert len(started_here()) >= 4
    script.kill()
    script.communicate()
    wait_until(lambda: not started_here(), seconds=5)


def test_a_second_supervisor_is_refused_and_a_reader_is_not():
    script = blocked_sweep()
    with pytest.raises(pt.SweepError, match=f"still running, in process {script.pid}"):
        run(print, SPACE, path="out", resume=True)
    with open("out/journal.jsonl") as held_open:
        assert statuses(pt.load("out"))[4:] == ["running"] * 2
        script.terminate()
        script.communicate()
        assert json.loads(held_open.readlines()[-1])["event"] == "close"


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"space": {**SPACE, "x": pt.uniform(0, 2)}}, r"\['x'\]: was .*high=1.0.* now .*high=2.0"),
        ({"space": {**SPACE, "new": 1}}, r"\['new'\]: was absent"),
        ({"metric": "other"}, r'metric: was \[\], is now \["other"\]'),
        ({"mode": "max"}, "mode: was"),
        ({"seed": 2}, "seed: was 1, is now 2"),
    ],
)
def test_a_resume_with_another_space_objective_or_seed_is_refused_with_the_difference(
    change, difference
):
    same = {"fn": lambda config: 1.0, "space": SPACE, "seed": 1, "path": "out", "resume": True}
    before = records(run(**same).path)
    with pytest.raises(ValueError, match=difference):
        run(**{**same, **change})
    assert records("out") == before


def test_a_resume_with_a_changed_function_gets_a_warning():
    run(lambda config: 1.0, path="out")
    with pytest.warns(pt.SweepWarning, match="the function lambda has changed"):
        run(lambda config: 2.0, num_samples=2, path="out", resume=True)


def test_a_resumed_scheduler_compares_new_trials_with_the_earlier_ones():
    def train(config):
        for _ in range(3):
            pt.report(loss=pt.get_context().trial_id)

    options = {"scheduler": "asha", "path": "out", "resume": True}
    run(train, **options)
    assert statuses(run(train, num_samples=2, **options)) == ["completed", "stopped"]


def test_a_resume_warns_if_objects_that_share_a_label_have_changed_places():
    def sweep(options):
        run(lambda config: config["f"](), {"f": pt.grid_search(options)}, path="out", resume=True)

    sweep(options := [lambda: 1, lambda: 2])
    with pytest.warns(pt.SweepWarning, match="the space's object [01], <lambda>, has changed"):
        sweep(options[::-1])


def test_a_resume_kills_the_processes_left_by_its_own_folder_and_not_by_a_copy():
    """The supervisor and the keeper are both killed, so nothing is left to kill a trial's child."""
    source = """
        import os, subprocess, sys, time
        import procpool_tune as pt

        def train(config):
            if not os.path.exists("child"):
                child = subprocess.Popen(["/bin/sleep", "1000"], env={}, start_new_session=True)
                with open("part", "w") as file:
                    print(child.pid, file=file)
                os.rename("part", "child")
                time.sleep(1000)

        pt.run(train, {}, gpus_per_trial=0, path=sys.argv[1], resume=True)
    """
    script = start_script(source, "out")
    wait_for_file("child")
    stray = psutil.Process(child := int(Path("child").read_text()))
    (keeper,) = (parent.pid for parent in stray.parents() if parent.ppid() == script.pid)
    try:
        os.kill(keeper, signal.SIGSTOP)
        script.kill()
        os.kill(keeper, signal.SIGKILL)
        script.communicate()
        wait_until(lambda: not is_alive(keeper))
        subprocess.run(["cp", "-r", "out", "copy"], check=True)
        start_script(source, "copy").communicate()
        assert is_alive(child)
        start_script(source, "out").communicate()
        assert not is_alive(child) and statuses(pt.load("out")) == ["completed"]
    finally:
        if is_alive(child):
            stray.kill()
