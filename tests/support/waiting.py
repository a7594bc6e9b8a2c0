"""Waits for conditions. To sleep for a fixed time instead would fail on a busy machine."""

import time
from pathlib import Path


def wait_until(condition, seconds=60, what="the condition"):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.005)
    return result


def wait_for_file(path):
    wait_until(Path(path).exists, what=str(path))


def hang():
    while True:
        time.sleep(60)


def is_alive(pid):
    """Return whether the process is running. A zombie is not."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
