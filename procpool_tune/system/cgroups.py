"""Finds the control groups that this process is in."""

from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
ROOT = Path("/sys/fs/cgroup")


def folders(controller: str) -> list[Path]:
    """The folders whose limits apply, innermost first, for cgroup versions 1 and 2."""
    try:
        lines = MEMBERSHIP.read_text().splitlines()
    except OSError:
        return []
    found = []
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = ROOT / controller if controllers else ROOT
            inner = Path(path.lstrip("/"))
            # A container sees the host's path, and has only its end mounted.
            found += [mount / part for part in (inner, *inner.parents) if (mount / part).is_dir()]
    return found
