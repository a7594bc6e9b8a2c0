"""The parts of the core that the other parts share.

The core has two layers. The parts in `Context` each keep one piece of a sweep in order, such as its
slots or its queue, and know little of each other. The parts above them act on several at once:
`Attempts`, `AttemptEnds`, `Placement`, `Prefetcher` and `LiveControl`. Each of those is given the
whole context, so a new shared part is added here, and changes no constructor.
"""

from ..model.options import Policy
from .checkpoint_retention import CheckpointRetention
from .first_trials import FirstTrialChecks
from .gpus.gpu_faults import GpuFaultDetector
from .outbox import Outbox
from .pool import Pool
from .scheduling import PausedTrials, SchedulerGroup
from .trials import SearcherUpdates, TrialQueue
from .warnings import SanityChecks


class Context:
    """The shared parts of one sweep's core. None is replaced while the sweep runs."""

    def __init__(
        self,
        outbox: Outbox,
        policy: Policy,
        schedulers: SchedulerGroup,
        searcher: SearcherUpdates,
        boot: str,
    ) -> None:
        self.outbox = outbox
        self.state = outbox.state
        self.policy = policy
        self.schedulers = schedulers
        self.searcher = searcher
        self.pool = Pool(outbox, policy.limits)
        self.queue = TrialQueue(self.pool)
        self.checks = SanityChecks(outbox, searcher.learns, schedulers.names_in_thresholds)
        self.first_trials = FirstTrialChecks(outbox, policy, schedulers)
        self.retention = CheckpointRetention(outbox, policy, boot)
        self.pauses = PausedTrials(outbox, schedulers, self.queue, self.retention)
        self.gpu_faults = GpuFaultDetector(outbox, self.pool)
