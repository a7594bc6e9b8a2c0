"""Lets one of a trial's threads and forked children report at a time."""

import fcntl
import os
import threading


class ReportLock:
    """A lock over threads and, once there has been a fork, over processes.

    A file lock is freed when its holder is killed, which a semaphore is not.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._threads = threading.RLock()
        self._forked = False
        self._held = False

    def watch_forks(self) -> None:
        """Call it in the worker. A template's own forks are workers, which never run together."""
        os.register_at_fork(before=self._before_fork, after_in_child=self._in_child)

    def _before_fork(self) -> None:
        # Wait out a report that another thread began without the file lock.
        with self._threads:
            self._forked = True

    def _in_child(self) -> None:
        self._threads, self._held = threading.RLock(), False

    def __enter__(self) -> None:
        self._threads.acquire()
        if self._held:
            self._threads.release()
            raise RuntimeError("report() was called from a signal handler during another report")
        self._held = True
        if self._forked:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)

    def __exit__(self, *exception: object) -> None:
        if self._forked:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
        self._held = False
        self._threads.release()
