"""Real Ray. Each test starts it in a process of its own, confined to loopback."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.processes import run_confined, run_script, started_here, write_script
from support.sweeps import records
from support.waiting import is_alive, wait_until

import procpool_tune as pt
from benchmarks.loopback import confined


@pytest.mark.timeout(500)
@pytest.mark.slow
def test_the_contract_holds_on_ray():
    suite = Path(__file__).with_name("test_backend_contract.py")
    done = run_confined(
        "-m", "pytest", "-q", suite, "--basetemp=inner", PROCPOOL_TUNE_TEST_BACKEND="ray"
    )
    assert " passed" in done.stdout


@pytest.mark.slow
def test_a_sweep_on_ray_can_be_steered():
    source = """
        import os, threading
        from pathlib import Path
        import ray
        from click.testing import CliRunner
        import procpool_tune as pt
        from procpool_tune.cli import main
        from support.sweeps import records
        from support.waiting import wait_for_file, wait_until

        def train(config):
            Path(f"began {pt.get_context().trial_id}").touch()
            wait_for_file("end")

        def steer():
            def ask(command, *words):
                said.append(CliRunner().invoke(main, [command, "out", *words]).exit_code)

            wait_for_file("began 0")
            ask("add", '{"x": 0.5}')
            ask("set", "--max-workers", "2")
            wait_for_file("began 1")
            ask("set", "--gpus", "0")
            ask("set", "--max-workers", "1")
            ask("kill", "1")
            wait_until(lambda: ray.available_resources().get("CPU") == 1)
            ask("rerun", "1")
            Path("end").touch()

        ray.init(num_cpus=2, include_dashboard=False)
        said = []
        threading.Thread(target=steer, daemon=True).start()
        results = pt.run(train, {"x": pt.uniform(0, 1)}, num_samples=2, max_workers=1,
                         gpus_per_trial=0, backend="ray", path="out", time_budget=90)
        assert said == [0, 0, 1, 0, 0, 0] and results[1].config == {"x": 0.5}, said
        assert [(t.status, t.attempts) for t in results] == [("completed", n) for n in (1, 2, 1)]
    """
    run_confined(write_script(source))


@pytest.mark.slow
def test_a_ray_that_was_started_for_the_sweep_is_shut_down():
    source = """
        import os, signal, sys
        import procpool_tune as pt

        os.mkdir("sent")
        open("sent/only_on_nodes.py", "w").write("ANSWER = 42")
        backend = pt.RayBackend(runtime_env={"working_dir": "sent"})
        space = {"name": pt.grid_search(["only_on_nodes", "nowhere"])}
        found, missing = pt.run(lambda c: __import__(c["name"]).ANSWER, space, backend=backend)
        assert found.metrics["value"] == 42 and "working_dir" in missing.error
        assert not sys.modules["ray"].is_initialized() and not signal.getsignal(signal.SIGTERM)
    """
    run_confined(write_script(source))


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_a_lost_node_costs_only_its_attempts_and_a_new_node_is_used():
    source = """
        import os, threading
        import pytest, ray
        from ray.cluster_utils import Cluster
        import procpool_tune as pt
        from support.sweeps import save, saved
        from support.waiting import hang, wait_for_file

        cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False})
        doomed = cluster.add_node(num_cpus=1, num_gpus=2)
        ray.init(cluster.address)

        with pytest.warns(match="up to 2 s"), pytest.raises(pt.ResourceError, match="no room"):
            pt.run(print, {}, gpus_per_trial=8, backend=pt.RayBackend(autoscale_timeout=2))

        def train(config):
            mask, context = os.environ["CUDA_VISIBLE_DEVICES"], pt.get_context()
            if context.trial_id < 2 and context.attempt == 1:
                save("from the lost node", mask=mask)
                open(f"began-{context.trial_id}", "w").close()
                hang()
            pt.report(mask=mask, found=saved())

        options = {"num_samples": 4, "backend": "ray", "path": "out"}
        (sweep := threading.Thread(target=pt.run, args=(train, {}), kwargs=options)).start()
        wait_for_file("began-0"), wait_for_file("began-1")
        cluster.remove_node(doomed, allow_graceful=False)
        cluster.add_node(num_cpus=1, num_gpus=1)
        sweep.join()
        ray.shutdown()
        cluster.shutdown()
    """
    run_confined(write_script(source))
    results = pt.load("out")
    assert [(t.status, t.attempts) for t in results] == [("completed", 2)] * 2 + [
        ("completed", 1)
    ] * 2
    assert {trial.history[0]["mask"] for trial in results[:2]} == {"0", "1"}
    assert {trial.metrics["found"] for trial in results[:2]} == {"from the lost node"}
    assert [r["again"] for r in records("out", "end") if "again" in r] == ["lost"] * 2


@pytest.mark.slow
def test_no_trial_outlives_a_killed_supervisor_on_a_cluster_that_goes_on():
    write_script(
        """
        import os, subprocess, sys, time
        import procpool_tune as pt

        def train(config):
            child = subprocess.Popen(["sleep", "1000"], start_new_session=True)
            with open("writing", "w") as pids:
                print(config["supervisor"], os.getppid(), os.getpid(), child.pid, file=pids)
            os.rename("writing", "pids")
            time.sleep(1000)

        pt.run(train, {"supervisor": os.getpid()}, backend=pt.RayBackend(sys.argv[1]))
        """,
        "supervisor.py",
    )
    host = """
        import subprocess, sys
        import ray

        address = ray.init(address="local", include_dashboard=False).address_info["address"]
        subprocess.run([sys.executable, "supervisor.py", address])
        sys.stdin.read()
    """
    with (
        confined([sys.executable, write_script(host)]) as call,
        subprocess.Popen(**call, stdin=subprocess.PIPE),
    ):
        wait_until(Path("pids").exists, seconds=150)
        supervisor, *tree = map(int, Path("pids").read_text().split())
        next(process for process in started_here() if process.pid == supervisor).kill()
        wait_until(lambda: not any(map(is_alive, tree)))


def test_without_ray_the_error_says_how_to_install_it():
    source = """
        import sys
        import procpool_tune as pt

        sys.modules["ray"] = None
        pt.run(print, {}, backend="ray")
    """
    assert "pip install ray" in run_script(source, expect=1).stderr
