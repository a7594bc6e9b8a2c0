"""A program's socket has an abstract address, which has no permissions to keep other users out."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import procpool_tune as pt
from procpool_tune.programs.report_server import ReportServer
from procpool_tune.worker.report_client import Reply, ReportClient


def report_once():
    """Returns the metrics that a new socket accepted from this process, and the client's error."""
    accepted = []
    with contextlib.closing(ReportServer()) as server, ThreadPoolExecutor(1) as thread:
        client = ReportClient(server.facts(pt.get_context(), ("loss",)))
        reporting = thread.submit(client.report, {"loss": 1}, None)
        server.take_call(lambda call: accepted.append(call.metrics) or Reply())
        return accepted, reporting.exception()


def test_the_same_user_can_report():
    assert report_once() == ([{"loss": 1}], None)


def test_another_user_cannot_report(monkeypatch):
    # To become another user needs root, so the server is told that it is the other user.
    another_user = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: another_user)
    accepted, error = report_once()
    assert accepted == [] and "cannot reach its trial" in str(error)
