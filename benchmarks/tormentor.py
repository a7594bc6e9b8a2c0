"""Runs a resumable sweep to its end, while killing and suspending its processes at random."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

import procpool_tune as pt

from .common import ROOT

TAG = "PROCPOOL_TUNE_CHAOS"


def note_call():
    context = pt.get_context()
    with open("calls", "a") as file:
        file.write(f"{context.trial_id} {context.attempt} {os.getpid()}\n")


def calls():
    """Each `note_call` so far, as a trial, an attempt and a process."""
    text = Path("calls").read_text() if Path("calls").exists() else ""
    return [tuple(map(int, line.split())) for line in text.split("\n")[:-1]]


class Tormentor:
    def __init__(self, seed, timeout):
        self._dice, self._tag, self._timeout = random.Random(seed), os.urandom(8).hex(), timeout
        self.victims, self.left, self.done = set(), 0, Counter()
        self.sessions = []
        """How many calls there had been as each supervisor started."""

    def run(self, source, expected_calls, restarts, before_a_kill=None):
        env = {**os.environ, TAG: self._tag, "PYTHONPATH": str(ROOT)}
        points = self._dice.sample(range(1, expected_calls * 9 // 10), restarts)
        for number, point in enumerate([*sorted(points), None]):
            before, owes_a_suspension = len(calls()), number % 3 == 0
            self.sessions.append(before)
            supervisor = subprocess.Popen([sys.executable, "-c", source], env=env)
            while supervisor.poll() is None:
                time.sleep(self._dice.uniform(0, 0.1))
                if (made := len(calls())) == before:
                    continue
                if owes_a_suspension:
                    owes_a_suspension = False
                    self._suspend(supervisor)
                elif point is not None and made >= point:
                    if before_a_kill:
                        before_a_kill()
                    supervisor.kill()
                    self.done["supervisors killed"] += supervisor.wait() == -signal.SIGKILL
                elif self._dice.random() < 0.2:
                    self._kill_a_worker(supervisor)
            if psutil.wait_procs(self._tagged(), timeout=5)[1]:
                self.left += len(self._tagged())

    def _suspend(self, supervisor):
        supervisor.send_signal(signal.SIGSTOP)
        time.sleep(1.5 * self._timeout)
        supervisor.send_signal(signal.SIGCONT)
        self.done["supervisors suspended"] += 1

    def _kill_a_worker(self, supervisor):
        with contextlib.suppress(psutil.Error, IndexError):
            keepers = psutil.Process(supervisor.pid).children()
            child = self._dice.choice([child for keeper in keepers for child in keeper.children()])
            if self._dice.random() < 0.5:
                # One of a template's forks: the running worker, or the one that waits its turn.
                child = self._dice.choice([child, *child.children()])
            # A template's workers die with it, and it must fork no other meanwhile.
            child.suspend()
            self.victims.update(process.pid for process in (child, *child.children()))
            child.kill()
            self.done["workers killed"] += 1

    def _tagged(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_ours = process.environ().get(TAG) == self._tag
                found += [process] if is_ours and process.status() != psutil.STATUS_ZOMBIE else []
        return found
