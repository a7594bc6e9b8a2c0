"""A program's socket has an abstract address, which has no permissions to keep other users out."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import procpool_tune as pt
from procpool_tune.programs.metric_sources import ProgramRun, StepAssembler
from procpool_tune.programs.report_server import ReportServer
from procpool_tune.worker.report_client import ReportClient
from procpool_tune.worker.trial_api import TRIAL_VARIABLE


def report_once():
    """Return the metrics that a new socket accepted from this process, and the client's error."""
    accepted = []
    steps = StepAssembler((), report=lambda metrics, _: accepted.append(metrics), progressed=print)
    run = ProgramRun(pt.get_context(), ("loss",), {}, steps, print, None, list, bool)
    with contextlib.closing(ReportServer(run)) as server, ThreadPoolExecutor(1) as thread:
        client = ReportClient(server.environment()[TRIAL_VARIABLE])
        reporting = thread.submit(client.report, {"loss": 1}, None)
        server.read()
        return accepted, reporting.exception()


def test_the_same_user_can_report():
    assert report_once() == ([{"loss": 1}], None)


def test_another_user_cannot_report(monkeypatch):
    # To become another user needs root, so the server is told that it is the other user.
    another_user = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: another_user)
    accepted, error = report_once()
    assert accepted == [] and "cannot reach its trial" in str(error)
