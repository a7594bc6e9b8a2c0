"""Gives the comparison import a GPU that the sweep holds, before the sweep's pool exists.

The user's modules are imported once more, to see what the script has changed in them. If the caller
has a CUDA context, one of them may have opened it, and would do so again. That must not happen on a
GPU that belongs to another sweep, or that the user has left out. So the import waits for its turn.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator

from ..model import actions, events
from ..model.options import Resources
from ..system.cuda import has_gpu_context
from .planning import hidden_gpus, plan_pool

_POLL_SECONDS = 0.05


@contextlib.contextmanager
def gpus_for_import(
    asked: Resources, sweep_name: str, say: Callable[[str], None]
) -> Iterator[dict[str, str]]:
    """Hold one slot's GPUs, and give the environment variables that pin the import to them.

    There are no variables if the caller has no CUDA context, since its imports then opened none.
    """
    if not has_gpu_context():
        yield {}
        return
    pool = plan_pool(asked, 1, os.environ)
    specs = [*pool.slots, *pool.extra_slots]
    if not specs[0].leases:
        yield specs[0].env if specs[0].gpus else hidden_gpus(os.environ)
        return
    from .lease_client import LeaseClient

    received: list[events.Event] = []
    with contextlib.closing(LeaseClient(sweep_name, "", lambda *_: 0.0, received.append)) as client:
        client.adopt(pool)
        client.execute(actions.WantGpus(most=1))
        while True:
            client.act_if_due()
            while received:
                if isinstance(event := received.pop(0), events.Granted):
                    yield next(spec.env for spec in specs if spec.gpus == event.gpus)
                    return
                if isinstance(event, events.Notice):
                    say(f"Before your modules can be imported again: {event.text}.")
            time.sleep(_POLL_SECONDS)
