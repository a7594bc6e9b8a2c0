"""Seeds the global random generators for the length of a call to a user's function.

A function given to `sample_from`, or to PBT as a mutation, often draws from `random` or
`numpy.random`. It runs in the process that called `run`. The sweep's seed must decide what the
function draws, but the caller's own random sequence must not be disturbed. So the generators are
saved, seeded and restored around each call.
"""

import contextlib
import random
import sys
import threading
from collections.abc import Iterator

_LOCK = threading.RLock()
"""Lets only one thread at a time borrow the generators, which the whole process shares."""


@contextlib.contextmanager
def seeded_generators(seed: int) -> Iterator[None]:
    """Seeds `random` and `numpy.random` inside the block, and restores their states afterwards."""
    # numpy may load its `random` module only on first use, which would be too late to seed it.
    if "numpy" in sys.modules:
        import numpy.random  # noqa: F401
    with contextlib.ExitStack() as stack:
        stack.enter_context(_LOCK)
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        if numpy_random := sys.modules.get("numpy.random"):
            stack.callback(numpy_random.set_state, numpy_random.get_state())
            numpy_random.seed(seed % 2**32)
        yield
