"""Lets a user's function draw from the global random generators in the caller's process."""

import contextlib
import random
import sys
import threading
from collections.abc import Iterator

_LOCK = threading.RLock()


@contextlib.contextmanager
def seeded_generators(seed: int) -> Iterator[None]:
    """Let `seed` fix what the functions draw, and leave the caller's generators as they were."""
    if "numpy" in sys.modules:
        import numpy.random  # noqa: F401
    with contextlib.ExitStack() as stack:
        stack.enter_context(_LOCK)
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        if legacy := sys.modules.get("numpy.random"):
            stack.callback(legacy.set_state, legacy.get_state())
            legacy.seed(seed % 2**32)
        yield
