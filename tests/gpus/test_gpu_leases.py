"""Sweeps on one machine take turns on its GPUs, and no two use the same GPU at once.

The supervisors are real processes, and NVML is simulated.
"""

import contextlib
import fcntl
import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.processes import start_script
from support.simulated_nvml import GB, SimulatedNvml
from support.sweeps import records, statuses
from support.sweeps import run_on_gpus as run
from support.waiting import is_alive, wait_until

import procpool_tune as pt
from procpool_tune.cli import main
from procpool_tune.gpus import leases

pytestmark = pytest.mark.long_simulation

SWEEP = """
    import json, os, sys, time
    from pathlib import Path
    import pytest
    from support.simulated_nvml import SimulatedNvml
    from support.waiting import is_alive
    import procpool_tune as pt

    name, count, seconds, options = sys.argv[1], *map(json.loads, sys.argv[2:])
    SimulatedNvml(pytest.MonkeyPatch(), count)

    def train(config):
        for gpu in pt.get_context().gpus:
            Path(f"on {gpu} {name} {os.getpid()}").touch()
            for _, _, owner, pid in (path.name.split() for path in Path().glob(f"on {gpu} *")):
                if owner != name and is_alive(pid):
                    Path("clash").touch()
        began = time.monotonic()
        while time.monotonic() < began + seconds and not os.path.exists(f"end {os.getpid()}"):
            time.sleep(0.01)

    # The tests find a sweep's GPUs by its living workers, so these are reused.
    defaults = {"num_samples": 10**6, "max_trials_per_worker": 10**6}
    pt.run(train, {}, path=name, **defaults | options)
"""
FOR_EVER = 1e9


@pytest.fixture
def start():
    """Starts a sweep that runs until stopped. The test fails if two sweeps ever share a GPU."""
    started = []

    def start(name, gpus, seconds=0.05, **options):
        started.append(start_script(SWEEP, name, gpus, seconds, json.dumps(options)))
        wait_until(lambda: records(name, "session"))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
    assert not Path("clash").exists()


def command(*words):
    return CliRunner().invoke(main, words).output


def workers(name):
    """Return a (GPU, pid) pair for each GPU of each living worker that has run a trial."""
    found = (path.name.split() for path in Path().glob(f"on * {name} *"))
    return [(gpu, pid) for _, gpu, _, pid in found if is_alive(pid)]


def gpus_of(name):
    return {gpu for gpu, _ in workers(name)}


@pytest.mark.parametrize(
    ("first", "second"),
    [({}, {}), ({"gpus_per_trial": 0.5}, {"gpus_per_trial": 2}), ({"warm_start": True}, {})],
)
def test_a_second_sweep_gets_half_of_the_gpus_until_it_stops(start, first, second):
    start("a", 4, **first)
    wait_until(lambda: len(gpus_of("a")) == 4)
    start("b", 4, **second)
    wait_until(lambda: len(gpus_of("a")) == len(gpus_of("b")) == 2)
    command("stop", "b")
    wait_until(lambda: len(gpus_of("a")) == 4)
    assert {record["status"] for record in records("a", "end")} == {"completed"}


def test_sweeps_with_a_new_process_for_each_trial_take_turns_too(start):
    start("a", 1, max_trials_per_worker=None)
    wait_until(lambda: records("a", "end"))
    start("b", 1, max_trials_per_worker=None)
    wait_until(lambda: records("b", "end"))
    so_far = len(records("a", "end"))
    wait_until(lambda: len(records("a", "end")) > so_far)


def test_the_gpu_that_is_handed_over_is_the_one_whose_trial_ends_first(start):
    start("a", 2, FOR_EVER)
    wait_until(lambda: len(gpus_of("a")) == 2)
    start("b", 2, FOR_EVER)
    wait_until(lambda: records("b", "warning"))
    Path(f"end {dict(workers('a'))['1']}").touch()
    wait_until(lambda: (gpus_of("a"), gpus_of("b")) == ({"0"}, {"1"}))


def test_small_pools_that_start_together_take_different_gpus(start):
    for name in "abc":
        start(name, 3, FOR_EVER, max_workers=1)
    wait_until(lambda: sorted(gpu for name in "abc" for gpu in gpus_of(name)) == ["0", "1", "2"])


@pytest.mark.slow
def test_three_sweeps_on_one_gpu_all_get_turns(start):
    for name in "abc":
        start(name, 1)
    wait_until(lambda: records("c", "end") and records("b", "end"))
    so_far = len(records("a", "end"))
    wait_until(lambda: len(records("a", "end")) > so_far)


def test_a_waiting_sweep_names_the_holder_in_its_warning_in_status_and_in_doctor(
    start, monkeypatch
):
    holder = start("a", 1, FOR_EVER)
    wait_until(lambda: gpus_of("a"))
    start("b", 1, num_samples=2)
    (warning,) = wait_until(lambda: records("b", "warning"))
    SimulatedNvml(monkeypatch, count=1)
    status = json.loads(command("status", "b", "--json"))
    for text in (warning["text"], status["waiting"], " ".join(command("status", "b").split())):
        assert "waiting for GPU 0, held by" in text and f"(process {holder.pid}," in text
    assert f"{Path.cwd()}/a): holds GPU 0" in command("doctor")
    assert f"{Path.cwd()}/b): is waiting for GPU 0" in command("doctor")


def test_a_waiting_sweep_goes_on_when_the_holder_is_killed(start):
    holder = start("a", 1, FOR_EVER)
    wait_until(lambda: gpus_of("a"))
    waiter = start("b", 1, num_samples=2)
    wait_until(lambda: records("b", "warning"))
    holder.kill()
    assert "waiting for GPU 0" in waiter.communicate()[1]
    assert statuses(pt.load("b")) == ["completed"] * 2
    assert not os.listdir(leases.folder())[1:], "only the GPU's own file is left"


def test_a_waiting_sweep_can_be_stopped_and_keeps_its_time_budget(start):
    start("a", 1, FOR_EVER)
    wait_until(lambda: gpus_of("a"))
    stopped, timed = start("b", 1), start("c", 1, time_budget=1)
    command("stop", "b")
    assert (stopped.wait(), timed.wait()) == (0, 0)
    reasons = [records(name, "close")[0]["reason"] for name in "bc"]
    assert reasons == ["stopped on request", "time_budget"] and not records("b", "worker")


def test_a_waiting_sweep_says_if_the_holder_is_suspended(start):
    holder = start("a", 1)
    wait_until(lambda: gpus_of("a"))
    holder.send_signal(signal.SIGSTOP)
    start("b", 1)
    wait_until(lambda: any("is suspended" in r["text"] for r in records("b", "warning")))
    holder.send_signal(signal.SIGCONT)
    wait_until(lambda: records("b", "end"))


def test_a_suspended_waiter_keeps_no_gpu_idle(start):
    holder = start("a", 1, FOR_EVER)
    wait_until(lambda: gpus_of("a"))
    suspended = start("b", 1)
    wait_until(lambda: records("b", "waiting"))
    suspended.send_signal(signal.SIGSTOP)
    holder.kill()
    assert start("c", 1, num_samples=1).wait() == 0


def test_leases_are_restored_after_their_folder_is_deleted(start):
    start("a", 1, FOR_EVER)
    wait_until(lambda: gpus_of("a"))
    shutil.rmtree(leases.folder(), ignore_errors=True)
    wait_until(lambda: leases.is_taken("GPU-00aa-bbbb") and any(leases.read_claims().values()))


def test_take_turns_false_ignores_other_sweeps(start, monkeypatch):
    start("a", 1, FOR_EVER)
    wait_until(lambda: gpus_of("a"))
    SimulatedNvml(monkeypatch, count=1)
    assert statuses(run(lambda config: 1, take_turns=False)) == ["completed"]


def test_a_sweep_inside_a_trial_does_not_wait_for_the_outer_sweep(monkeypatch):
    SimulatedNvml(monkeypatch, count=1)

    def train(config):
        with pytest.MonkeyPatch.context() as patch:
            SimulatedNvml(patch, count=1)
            return {"gpus": run(lambda config: 1, time_budget=60)[0].gpus}

    assert run(train)[0].metrics["gpus"] == ["0"]


def test_a_gpu_that_another_program_has_filled_is_used_only_once_it_is_empty(monkeypatch):
    SimulatedNvml(monkeypatch, count=2)
    Path("display-0").write_text(str(22 * GB))

    def train(config):
        if pt.get_context().trial_id == 3:
            assert "another program has filled" in records("out", "waiting")[-1]["text"]
            Path("display-0").write_text("0")
            wait_until(lambda: len(records("out", "end")) == 4)

    with pytest.warns(pt.SweepWarning, match="GPU 0 .* is already 92% full"):
        results = run(train, num_samples=5, path="out")
    assert [(t.status, *t.gpus) for t in results] == [("completed", gpu) for gpu in "11110"]


def test_a_gpu_that_is_filled_mid_sweep_is_left_at_its_next_handover(monkeypatch):
    SimulatedNvml(monkeypatch, count=2)

    def train(config):
        Path("display-0").write_text(str(22 * GB))

    monkeypatch.setattr("procpool_tune.gpus.monitor._GRACE_SECONDS_FOR_MUCH", 0.1)
    results = run(train, num_samples=3, max_workers=1, max_trials_per_worker=1)
    assert [gpu for trial in results for gpu in trial.gpus] == ["0", "1", "1"]


def test_an_only_gpu_is_used_with_a_warning_though_it_is_full(monkeypatch):
    SimulatedNvml(monkeypatch, count=1).gpus[0].used_by_others = 22 * GB
    with pytest.warns(pt.SweepWarning, match="already 92% full"):
        assert statuses(run(lambda config: 1)) == ["completed"]


@pytest.mark.parametrize("damage", ["folder is a link", "file is a link", "file is a pipe"])
def test_a_sweep_that_cannot_use_the_lease_folder_warns_and_goes_on(monkeypatch, damage):
    SimulatedNvml(monkeypatch, count=2)
    folder, mine = Path(leases.folder()), Path("mine").absolute()
    mine.mkdir()
    folder.symlink_to(mine) if damage == "folder is a link" else folder.mkdir()
    if damage == "file is a link":
        (folder / "GPU-00aa-bbbb").symlink_to(mine / "file")
    elif damage == "file is a pipe":
        os.mkfifo(folder / "GPU-00aa-bbbb")
    with pytest.warns(pt.SweepWarning, match="cannot take turns.*PROCPOOL_TUNE_LEASES"):
        results = run(lambda config: os.getppid(), num_samples=4, max_workers=1)
    assert len({trial.metrics["value"] for trial in results}) == 1 and not os.listdir(mine)
    assert "cannot take turns" in command("doctor")


def test_a_lease_is_held_even_if_the_disk_is_too_full_for_a_claim(monkeypatch):
    SimulatedNvml(monkeypatch, count=1)

    def post(self, claim):
        raise OSError("No space left on device")

    monkeypatch.setattr(leases.PostedClaim, "post", post)
    with pytest.warns(pt.SweepWarning, match="whose turn it is.*No space"):
        assert run(lambda config: int(leases.is_taken("GPU-00aa-bbbb")))[0].metrics["value"] == 1


def test_a_sweep_says_if_it_waits_for_a_lock_that_no_sweep_holds(start):
    leases.Lease("GPU-00aa-bbbb").close()
    with open(Path(leases.folder(), "GPU-00aa-bbbb")) as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        waiter = start("a", 1, num_samples=1)
        wait_until(lambda: any("some process" in r["text"] for r in records("a", "warning")))
    assert waiter.wait() == 0


def test_every_user_can_use_the_lease_folder_whatever_the_umask():
    umask = os.umask(0o077)
    leases.Lease("GPU-00aa-bbbb").close()
    os.umask(umask)
    folder = Path(leases.folder())
    modes = [path.stat().st_mode & 0o7777 for path in (folder, *folder.iterdir())]
    assert modes == [0o1777, 0o644]


def test_malformed_claims_in_the_lease_folder_are_ignored(monkeypatch):
    SimulatedNvml(monkeypatch, count=1)
    leases.Lease("GPU-00aa-bbbb").close()
    folder = Path(leases.folder())
    with contextlib.ExitStack() as stack:
        for number, text in enumerate(["", "[" * 9_999, "null", '{"name": 1e999}', "\x1b[2J"]):
            (folder / f"sweep-{number}").write_text(text)
            fcntl.flock(stack.enter_context(open(folder / f"sweep-{number}")), fcntl.LOCK_EX)
        assert statuses(run(lambda config: 1)) == ["completed"]
