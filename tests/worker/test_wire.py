"""The messages between the supervisor, a keeper and a worker."""

import math
import os
import socket
import threading
from pathlib import Path
from typing import get_args

import pytest
from support.waiting import wait_until

import procpool_tune as pt
from procpool_tune.backends.local import LocalBackend
from procpool_tune.gpus.planning import PoolPlan
from procpool_tune.model import actions, events
from procpool_tune.model.causes import Cause
from procpool_tune.model.options import Limits, Reuse, WarmStart
from procpool_tune.script_state.capture.build_job import build_job
from procpool_tune.script_state.job import JobOptions
from procpool_tune.space.space import Space
from procpool_tune.system.ipc import Channel
from procpool_tune.worker import wire

UPWARD = [
    events.Ready(5, 7),
    wire.LoadFailed("ImportError: é\n\udcff"),
    events.Queried(5, 7, ["get", ["trial", "number"]], True, 0.5),
    events.Reported(
        5, 3, {"loss": math.inf, "nested": {"a": [1]}}, ["trials/0/step-3", 10], True, 2
    ),
    events.Saving(5),
    events.TrainingStopped(5),
    events.ClockSwitched(5, False),
    events.Finished(
        5, pt.Status.FAILED, 0.5, {"loss": 1}, "error", "it leaked", False, Cause.ERROR, 2**40
    ),
    events.CodeChecksums({"the module model": "0a"}),
    events.Notice("text"),
    events.Exited(5, -9, 4, 1.5, Cause.TIMEOUT, "stacks"),
    wire.Forked(),
    wire.Reaped(0),
    wire.CannotFork("threads"),
]


def assignment(serial):
    fields = {"trial_id": serial, "attempt": 1, "seed": 0, "params": {}, "given": None, "step": 0}
    return events.Assignment(serial=serial, checkpoint=None, next_decision=1, **fields)


def test_every_message_comes_back_as_itself():
    assert {type(message) for message in UPWARD} == set(get_args(wire.Upward))
    for message in UPWARD:
        decoded = wire.decode(wire.encode(message), slot=5)
        assert (type(decoded), decoded) == (type(message), message)


@pytest.mark.parametrize(
    "data",
    [b"", b"\xff", b"7", b'["Ready"]', b'["Ready", 1, 2, 3]', b"[[]]", b'["Answer", 1, 2, 3, 4]'],
)
def test_bytes_that_are_not_a_message_are_refused(data):
    with pytest.raises(ValueError):
        wire.decode(data)


def test_an_inbox_loses_none_of_several_messages_in_flight():
    ours, theirs = socket.socketpair()
    sent = [assignment(1), actions.Answer(0, 1, 1, False, math.inf), assignment(2)]
    with theirs:
        with ours:
            for message in sent:
                Channel(ours).send(wire.encode_for_worker(message))
        inbox = wire.Inbox(Channel(theirs))
        assert [(type(got), got) for got in (inbox.take() for _ in sent)] == [
            (type(message), message) for message in sent
        ]
        with pytest.raises(EOFError):
            inbox.take()


def test_messages_to_a_keeper_keep_their_order_and_their_own_descriptors():
    ours, theirs = socket.socketpair()
    ends = [os.open(f"end-{number}", os.O_CREAT) for number in range(8)]
    starts = [wire.StartWorker(*ends[:4]), wire.StartWorker(*ends[4:])]
    with theirs:
        with ours:
            for message in (starts[0], wire.KillWorker(), starts[1]):
                wire.send_to_keeper(ours, message)
        first, kill, second, end = (wire.receive_in_keeper(theirs) for _ in range(4))
    assert isinstance(kill, wire.KillWorker) and end is None
    for sent, received in zip(starts, (first, second), strict=True):
        assert all(map(os.path.sameopenfile, sent, received))
        sent.close()
        received.close()


def test_a_real_worker_runs_queued_assignments_while_its_children_await_answers():
    def train(config):
        if (child := os.fork()) == 0:
            pt.report(by="child")
            os._exit(0)
        os.waitpid(child, 0)
        thread = threading.Thread(target=pt.report, kwargs={"by": "thread"})
        thread.start()
        thread.join()
        return pt.get_context().trial_id

    options = JobOptions(Space.of({}).description, Limits(), (), None, WarmStart(), Reuse.ALWAYS)
    job, _ = build_job(train, [], options, rerun_script=False, for_other_machines=False, say=print)
    pool = PoolPlan([events.SlotSpec({})], [])
    backend = LocalBackend(pool, job, str(Path.cwd()), lambda _: open(os.devnull, "wb"))  # noqa: SIM115
    results, reports = [], []

    def all_have_finished():
        for event in backend.poll(0.1):
            if isinstance(event, events.Reported):
                reports.append(event.metrics["by"])
                backend.execute(actions.Answer(0, len(results) + 1, event.step, False, 1))
            elif isinstance(event, events.Finished):
                results.append(event.error or event.result)
        return len(results) == 3

    try:
        backend.execute(actions.StartWorker(0))
        for serial in (1, 2, 3):
            backend.execute(actions.Assign(0, assignment(serial)))
        wait_until(all_have_finished)
    finally:
        backend.close()
        os.close(job)
    assert (results, reports) == ([1, 2, 3], ["child", "thread"] * 3)


def test_a_worker_cannot_speak_for_another_slot():
    assert wire.decode(wire.encode(events.Ready(slot=1, pid=7)), slot=0).slot == 0
