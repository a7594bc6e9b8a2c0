"""What `run` raises and warns."""


class SweepError(RuntimeError):
    """The sweep as a whole cannot go on, or has no answer to the question asked."""


class ResourceError(SweepError):
    """The GPUs or CPUs that were asked for can never be had."""


class SweepWarning(UserWarning):
    """Something is off, and the sweep carries on."""


class StopTrial(BaseException):
    """Raised by `report` to end a trial early. `except Exception` does not catch it."""
