"""`procpool-tune serve`, as a real process, with real sweeps and Chromium."""

import http.client
import json
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect
from support.processes import python
from support.sweeps import records, run
from support.waiting import wait_until

import procpool_tune as pt
from procpool_tune.server.sweeps import Follower
from procpool_tune.views.report.contents import Contents

pytestmark = pytest.mark.needs_extras
expect.set_options(timeout=30_000)

SERVE = """
import sys, types, pynvml, pytest
from procpool_tune.cli import main
if "--gpus" in sys.argv:
    from support.simulated_nvml import SimulatedNvml
    sys.argv.remove("--gpus")
    SimulatedNvml(pytest.MonkeyPatch(), count=2)
    pynvml.nvmlDeviceGetUtilizationRates = lambda gpu: types.SimpleNamespace(gpu=40 + gpu.position)
main(["serve", "--port", "0", *sys.argv[1:]])
"""

# Trials 0 and 1 end at once. The others take a step for each file go-<step> that the test makes.
SWEEP = """
import sys, pytest, procpool_tune as pt
from support.simulated_nvml import SimulatedNvml, allocate
from support.waiting import wait_for_file
GPUS = "--gpus" in sys.argv

def train(config):
    if GPUS:
        allocate()
    for step in range(1, 7):
        if step > 2 and pt.get_context().trial_id > 1:
            wait_for_file(f"go-{step}")
        print("at step", step, flush=True)
        pt.report(loss=config["x"] + 60 / step)

if GPUS:
    SimulatedNvml(pytest.MonkeyPatch(), count=2)
pt.run(train, {"x": pt.uniform(0, 9)}, metric="loss", path="out", resume=True, progress=False,
       points_to_evaluate=[{"x": x} for x in range(1, 5)], num_samples=4,
       max_workers=2, gpus_per_trial=int(GPUS))
"""


@pytest.fixture
def start():
    """Give a function that starts a script. Each is ended with the test."""
    processes = []

    def start_one(source, *arguments):
        # A server and a sweep start side by side, so each needs a file of its own.
        Path(name := f"script{len(processes)}.py").write_text(source)
        processes.append(start_script_file(name, arguments))
        return processes[-1]

    yield start_one
    for process in processes:
        process.terminate()
        process.communicate()


def start_script_file(name, arguments):
    return subprocess.Popen(
        [sys.executable, name, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


class Server:
    def __init__(self, process):
        self.process, self.url = process, process.stdout.readline().strip()
        assert self.url, process.stderr.read()
        self.port, self.token = urlsplit(self.url).port, self.url.partition("token=")[2]

    def request(self, path, body=None, **headers):
        """Return the status and the text of the reply. Without a body, the request is a GET."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        text = body if body is None or isinstance(body, str) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, text, headers)
        with connection.getresponse() as response:
            found = response.status, response.read().decode()
        connection.close()
        return found

    def poll(self, cursor="", sweep=".", **headers):
        return self.request("/poll", {"cursor": cursor, "sweeps": {sweep: [0]}}, **headers)


@pytest.fixture
def serve(start):
    return lambda *arguments: Server(start(SERVE, *arguments))


@pytest.fixture
def running(start):
    """Give a function that starts SWEEP, and waits until trials 2 and 3 have taken two steps."""

    def start_sweep(*arguments):
        reports = len(records("out", "report"))
        process = start(SWEEP, *arguments)
        wait_until(lambda: len(records("out", "report")) >= (reports + 4 if reports else 16))
        return process

    return start_sweep


def finished(path="out", values=(1, 2, 3)):
    def train(config):
        print("a private line")
        return {"loss": config["n"]}

    return run(train, {"n": pt.grid_search(values)}, metric="loss", path=path)


def statuses(page):
    return page.locator("#trials td[data-status]")


def open_trial(page, trial_id):
    page.locator(f"tr[data-key='trial {trial_id}']").press("Enter")


def test_the_page_follows_a_sweep_and_keeps_what_the_user_is_doing(running, serve, browse):
    running()
    page = browse(serve("out").url)
    assert "token" not in page.url
    expect(statuses(page)).to_have_text(["completed"] * 2 + ["running"] * 2)
    page.click("text=What was searched")
    page.click("text=Fit the best")
    page.click(".chip:text('trial 2')")
    expect(page.locator(".log")).to_contain_text("at step 2")
    page.type("#filter", "x > 1")
    expect(page.locator("#selected")).to_have_text("3 of 4 trials")
    page.evaluate("scrollTo(0, 150)")
    link = page.url

    Path("go-3").touch()
    expect(page.locator(".log")).to_contain_text("at step 3")
    expect(page.locator(".legend").first).to_contain_text("trial 2: 23")
    expect(page.locator("tr[aria-selected=true] td").nth(3)).to_have_text("23")
    expect(page.locator("#filter")).to_be_focused()
    expect(page.locator("dd:text('0 to 9')")).to_be_visible()
    assert (page.url, page.evaluate("scrollY"), page.input_value("#filter")) == (link, 150, "x > 1")
    page.reload()
    expect(page.locator("#details h2")).to_contain_text("trial 2: running")


def test_a_drag_outlasts_an_update(running, serve, browse):
    running()
    page = browse(serve("out").url)
    svg = page.locator("[data-title='loss against x'] .scroll svg")
    svg.scroll_into_view_if_needed()
    box = svg.bounding_box()
    page.mouse.move(box["x"] + 70, box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + 100, box["y"] + 60)
    Path("go-3").touch()
    expect(page.locator("tr[data-key='trial 2'] td").nth(3)).to_have_text("23")
    assert float(svg.locator(".brush").get_attribute("width")) == pytest.approx(30)
    page.mouse.move(box["x"] + 130, box["y"] + 60)
    page.mouse.up()
    expect(page.locator("#trials td:first-child")).to_have_text(["0", "1"])


def test_a_sweep_is_steered_from_the_page(running, serve, browse):
    sweep = running()
    page = browse(serve("out").url)
    page.on("dialog", lambda dialog: dialog.accept())
    open_trial(page, 2)
    page.click("button:text-is('Kill')")
    expect(statuses(page).nth(2)).to_have_text("stopped")

    open_trial(page, 1)
    page.click("text=Add a config like this")
    assert json.loads(page.input_value("textarea")) == {"x": 2}
    for text, reason in {"{x": "not JSON", '{"x": 99}': "outside 0"}.items():
        page.fill("textarea", text)
        page.click("#queue")
        expect(page.locator("#add .warning")).to_contain_text(reason)
    page.fill("textarea", '{"x": 7.5}')
    page.click("#queue")
    expect(page.locator("tr[data-key='trial 4']")).to_contain_text("7.5")

    page.click("button:text-is('Rerun')")
    expect(statuses(page).nth(1)).to_have_text("pending")
    open_trial(page, 0)
    page.click("button:text-is('Discard')")
    expect(statuses(page).first).to_have_text("completed (discarded)")
    expect(page.locator("p.best")).not_to_contain_text("(trial 0)")
    page.click("button:text-is('Stop')")
    expect(page.locator("header")).to_contain_text("stopped on request")
    assert sweep.wait() == 0


def test_the_page_follows_a_sweep_that_is_killed_and_resumed(running, serve, browse):
    sweep = running()
    page = browse(serve("out").url)
    open_trial(page, 3)
    sweep.kill()
    expect(page.locator("header")).to_contain_text("dead")
    expect(statuses(page)).to_have_text(["completed"] * 2 + ["interrupted"] * 2)
    with open("out/journal.jsonl", "a") as journal:
        journal.write('{"event":"report","tri')
    running()
    expect(statuses(page)).to_have_text(["completed"] * 2 + ["running"] * 2)
    for step in range(3, 7):
        Path(f"go-{step}").touch()
    expect(page.locator("header")).to_contain_text("finished")
    expect(page.locator("#details h2")).to_have_text("trial 3: completed, loss=14")
    followed = page.inner_text("#trials"), page.locator("#charts").text_content()
    fresh = browse(serve("out").url)
    open_trial(fresh, 3)
    assert (fresh.inner_text("#trials"), fresh.locator("#charts").text_content()) == followed


def test_each_simulated_gpu_is_shown_with_its_use_and_its_trial(running, serve, browse):
    running("--gpus")
    gpus = browse(serve("out", "--gpus").url).locator("#gpus section")
    expect(gpus).to_contain_text(["40% busy2.0 of 24.0 GB", "41% busy2.0 of 24.0 GB"])
    on = {r["gpus"][0]: f"trial {r['trial']}" for r in records("out", "start")}
    expect(gpus.locator(".chip")).to_have_text([on["0"], on["1"]])
    Path("display-0").write_text(str(2**30))
    expect(gpus.first).to_contain_text("3.0 of 24.0 GB")


def test_sweeps_are_listed_compared_and_may_be_replaced(serve, browse):
    finished("runs/a")
    server = serve()
    page = browse(server.url)
    finished("runs/b & c", [0, 5])
    expect(page.locator("#listing a")).to_have_text(["runs/b & c", "runs/a"])
    for box in page.locator("#listing input").all():
        box.check()
    page.click("#compare")
    expect(page.locator("#verdict")).to_contain_text("Ahead: b & c")
    shutil.rmtree("runs/a")
    expect(page.locator("#trouble")).to_contain_text("there is no sweep at runs/a")
    finished("runs/a", [-1])
    expect(page.locator("#verdict")).to_contain_text("Ahead: a")
    expect(statuses(page)).to_have_count(3)
    expect(page.locator("#trouble")).to_be_hidden()
    server.process.terminate()
    expect(page.locator("#trouble")).to_contain_text("The server does not answer")


def test_users_text_stays_text(hostile, serve, browse):
    hostile()
    Path("out").rename("<img src=x onerror=window.hit=1>")
    page = browse(serve().url)
    page.click("#listing a")
    open_trial(page, 3)
    expect(page.locator(".log")).to_contain_text("</script><img")
    assert page.locator("img").count() == 0 and page.evaluate("window.hit") is None


def test_read_only_hides_the_controls_and_refuses_their_requests(running, serve, browse):
    running()
    server = serve("out", "--read-only")
    page = browse(server.url)
    open_trial(page, 2)
    expect(page.locator(".log")).to_be_visible()
    expect(page.locator(".danger, button:text('Add a config')")).to_have_count(0)
    assert server.request("/steer", {"sweep": ".", "action": "kill", "argument": 2})[0] == 403
    assert not records("out", "kill")


def test_only_what_is_new_is_sent(running, serve):
    running()
    server = serve("out")
    cursor = json.loads(server.poll()[1])["cursor"]
    Path("go-3").touch()
    wait_until(lambda: len(records("out", "report")) == 18)
    changed = json.loads(server.poll(cursor)[1])["change"]["keys"]["sweeps"]["keys"]["."]["keys"]
    assert set(changed["rows"]["keys"]) == {"2", "3"}
    assert changed["curves"]["keys"]["2"] == {"keys": {"loss": {"keep": 2, "append": [[3, 23]]}}}


def test_data_needs_the_token_and_a_request_from_our_own_page(serve):
    finished()
    server = serve("out")
    assert "a private line" in server.poll()[1]
    assert "a private line" not in server.request("/", Authorization="")[1]
    for wrong in ("", "Bearer é", f"Bearer {server.token[:-1]}"):
        assert server.poll(Authorization=wrong)[0] == 401
        discard = {"sweep": ".", "action": "discard", "argument": 0}
        assert server.request("/steer", discard, Authorization=wrong)[0] == 401
    # These are only headers. Every request goes to the server on loopback.
    assert server.poll(Host="localhost:9999", Origin="http://localhost:9999")[0] == 200
    assert server.poll(Host="localhost:9999", Origin="http://localhost:9998")[0] == 403
    assert server.poll(Host="other.invalid", Origin="http://other.invalid")[0] == 403
    assert server.poll(Origin="null")[0] == 403


def test_bad_requests_are_refused_and_nothing_outside_is_served(serve):
    finished("outside")
    finished("served/in")
    Path("served/link").symlink_to("../outside")
    Path("served/in/trials/0/output.log").unlink()
    Path("served/in/trials/0/output.log").symlink_to(Path("outside/trials/0/output.log").resolve())
    server = serve("served")
    for name in ("../outside", "link", str(Path("outside").resolve()), "in/../../outside", "\0"):
        assert "there is no sweep" in server.poll(sweep=name)[1]
        request = {"sweep": name, "action": "discard", "argument": 0}
        assert server.request("/steer", request)[0] == 409
    assert '"rows"' in (text := server.poll(sweep="in")[1]) and "a private line" not in text
    request = {"sweep": "in", "action": "discard", "argument": True}
    assert "true and false" in server.request("/steer", request)[1]
    assert server.request("/in/journal.jsonl")[0] == 404
    assert server.request("/poll", " " * (2**20 + 1))[0] == 413
    for body in ("{", "[]", {"cursor": "", "sweeps": {"in": ["0"]}}):
        assert server.request("/poll", body)[0] == 400


def test_it_listens_on_loopback_and_ends_quietly_on_ctrl_c(serve):
    server = serve()
    server.request(f"/?token={server.token}")
    listening = psutil.Process(server.process.pid).net_connections()
    assert {c.laddr.ip for c in listening} == {"127.0.0.1"}
    server.process.send_signal(signal.SIGINT)
    rest, errors = server.process.stdout.read(), server.process.stderr.read()
    assert (server.process.wait(), errors) == (0, "") and server.token not in rest
    assert f"ssh -N -L {server.port}:127.0.0.1:{server.port} " in rest


def test_a_port_in_use_and_a_missing_extra_are_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = python("-m", "procpool_tune", "serve", "--port", taken.getsockname()[1], expect=1)
    assert "is in use; name another with --port" in done.stderr
    source = "import sys, procpool_tune.cli as c; sys.modules['aiohttp'] = None; c.main(['serve'])"
    assert "procpool-tune[serve]" in python("-c", source, expect=1).stderr


def test_trials_that_start_as_the_lock_is_checked_do_not_stay_interrupted(running, monkeypatch):
    running()
    follower = Follower(Path("out"))
    with monkeypatch.context() as patch:
        patch.setattr("procpool_tune.store.reader.is_live", lambda folder: False)
        assert "2 interrupted" in follower.data([])["header"]["counts"]
    assert "2 running" in follower.data([])["header"]["counts"]


def test_following_a_journal_gives_what_reading_it_afresh_does(monkeypatch):
    def train(config):
        for step in range(1, 4):
            pt.report(loss=config["x"] + pt.get_context().seed % 7 / step)
            if step == 2 and not (tried := Path(f"tried-{config['x']}")).exists():
                tried.touch()
                raise ValueError("the first attempt fails")

    run(
        train,
        {"x": pt.grid_search(range(3))},
        path="whole",
        max_retries=1,
        confirm=pt.Confirm(top=2, seeds=2),
        metric="loss",
    )
    header, *lines = Path("whole/journal.jsonl").read_text().splitlines(keepends=True)
    (folder := Path("out")).mkdir()
    (journal := folder / "journal.jsonl").write_text(header)
    monkeypatch.setattr("procpool_tune.store.reader.is_live", lambda folder: True)
    follower, opened = Follower(folder), []
    monkeypatch.setattr(
        "procpool_tune.server.sweeps.Contents", lambda f: opened.append(f) or Contents(f)
    )

    def check():
        followed, fresh = follower.data([]), Contents(folder).data([])
        for data in (followed, fresh):
            data["rows"] = {id: (data["layouts"][r[0]], r[1:]) for id, r in data["rows"].items()}
        assert all(followed[key] == fresh[key] for key in ("rows", "curves", "timeline"))

    for line in lines:
        with journal.open("a") as file:
            file.write(line)
        check()
    assert len(opened) == 1
    journal.write_text(header + "".join(lines[:20]))
    check()
    assert len(opened) == 2
