"""Notices when giving each trial a clean copy of the script's data is slow."""

import time

_TRIALS_WATCHED = 4
_SLOW_SECONDS = 0.02
_SHARE_OF_A_TRIAL = 0.05


class Upkeep:
    """It goes by CPU time, which a busy machine does not stretch."""

    def __init__(self) -> None:
        self._trials = self._slow = 0
        self._spent = 0.0

    def __enter__(self) -> None:
        if self._trials < _TRIALS_WATCHED:
            self._spent -= time.thread_time()

    def __exit__(self, *_: object) -> None:
        if self._trials < _TRIALS_WATCHED:
            self._spent += time.thread_time()

    def hint_after(self, trial_seconds: float) -> str | None:
        spent, self._spent = self._spent, 0.0
        self._trials += 1
        if spent < max(_SLOW_SECONDS, _SHARE_OF_A_TRIAL * trial_seconds):
            return None
        self._slow += 1
        if self._slow != 2:
            return None
        return (
            f"each trial waits about {spent * 1000:,.0f} ms for a clean copy of the data that fn "
            "uses; load it in a @per_worker function, which keeps one copy for a worker's life"
        )
