"""The names of the files in a sweep's folder, as paths relative to that folder.

Records hold these relative paths, so a folder can be moved or copied. They are here and not in the
store because the state needs them too, to check a checkpoint's path and to find its trial.
"""

import re

JOURNAL = "journal.jsonl"
LOCK = "lock"
STOP = "stop"
REQUESTS = ".requests"
STATUS_CACHE = ".status.json"
SET_ASIDE = "set-aside"
TENSORBOARD = "tensorboard"
TRIALS = "trials"
LOG = "output.log"
CHECKPOINTS = "checkpoints"
DISCARDED = ".discarded"
_DRAFT = re.compile(r"\.draft-[0-9a-f]{16}")
_CHECKPOINT = re.compile(r"step-[0-9]+-attempt-[0-9]+")


def trial(trial_id: int) -> str:
    return f"{TRIALS}/{trial_id}"


def log(trial_id: int) -> str:
    return f"{trial(trial_id)}/{LOG}"


def checkpoints(trial_id: int) -> str:
    return f"{trial(trial_id)}/{CHECKPOINTS}"


def checkpoint(trial_id: int, step: int, attempt: int) -> str:
    return f"{checkpoints(trial_id)}/step-{step}-attempt-{attempt}"


def is_checkpoint(path: str, trial_id: int) -> bool:
    """Return whether `checkpoint` could have made that path. A journal may have been edited."""
    parent, _, name = path.rpartition("/")
    return parent == checkpoints(trial_id) and _CHECKPOINT.fullmatch(name) is not None


def draft(trial_id: int, token: str) -> str:
    """Return the path of a folder from `new_checkpoint` that has not been reported yet."""
    return f"{checkpoints(trial_id)}/.draft-{token}"


def is_draft(name: str) -> bool:
    return _DRAFT.fullmatch(name) is not None


def owner(checkpoint: str) -> int:
    """Return the id of the trial that saved a checkpoint."""
    return int(checkpoint.split("/")[1])


def partial(name: str) -> str:
    """Return the name that a checkpoint has while it is being written."""
    return f".{name}.partial"


def discarded(name: str) -> str:
    """Return the name that a checkpoint or a draft has while it is being deleted."""
    return f".{name.removeprefix('.')}{DISCARDED}"


def is_made_by_a_sweep(name: str) -> bool:
    """Return whether a name in a trial's checkpoints folder is ours, and so may be deleted.

    The trial's function or its user may have put other files there.
    """
    whole = name.removeprefix(".").partition(".")[0]
    stages = (whole, partial(whole), discarded(whole), discarded(partial(whole)))
    is_checkpoint = name in stages and _CHECKPOINT.fullmatch(whole) is not None
    return is_checkpoint or is_draft(name.removesuffix(DISCARDED))
