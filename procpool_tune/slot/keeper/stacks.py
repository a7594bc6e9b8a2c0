"""Makes faulthandler's stack dump read like a traceback."""

import re
from collections.abc import Mapping

from ...system.modules import PACKAGE

_LAUNCHERS = (f"{PACKAGE}slot/worker/runner.py", f"{PACKAGE}slot/program/starting.py")
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


def readable_stacks(dump: bytes, sources: Mapping[str, list[str]]) -> str:
    """Add each frame's source line, and drop the frames that only led up to the trial."""
    if not dump:
        return ""
    import linecache

    linecache.checkcache()
    lines = []
    below_trial = False
    # faulthandler writes ASCII, with Python's escapes for the rest.
    for line in dump.decode("unicode_escape", "replace").splitlines():
        frame = _FRAME.fullmatch(line)
        below_trial = frame is not None and (below_trial or frame[1] in _LAUNCHERS)
        if below_trial or line.startswith("Extension modules:"):
            continue
        lines.append(line)
        if frame is not None:
            number = int(frame[2])
            source = sources.get(frame[1]) or linecache.getlines(frame[1])
            lines += [f"    {text.strip()}" for text in source[max(number - 1, 0) : number]]
    return "\n".join(lines).strip()
