"""Where things are in a sweep's folder, as paths relative to it."""

import re

JOURNAL = "journal.jsonl"
LOCK = "lock"
STOP = "stop"
REQUESTS = ".requests"
DIGEST = ".status.json"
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
    """Whether `checkpoint` could have given that path. A journal may have been edited."""
    parent, _, name = path.rpartition("/")
    return parent == checkpoints(trial_id) and _CHECKPOINT.fullmatch(name) is not None


def draft(trial_id: int, token: str) -> str:
    """A folder from `new_checkpoint` that has not been reported."""
    return f"{checkpoints(trial_id)}/.draft-{token}"


def is_draft(name: str) -> bool:
    return _DRAFT.fullmatch(name) is not None


def owner(checkpoint: str) -> int:
    """The id of the trial that saved it."""
    return int(checkpoint.split("/")[1])


def partial(name: str) -> str:
    """What a checkpoint is called while it is being written."""
    return f".{name}.partial"


def discarded(name: str) -> str:
    """What it is called while it is being deleted."""
    return f".{name.removeprefix('.')}{DISCARDED}"


def is_made_by_a_sweep(name: str) -> bool:
    """For a name among a trial's checkpoints, where its function or its user may put others."""
    whole = name.removeprefix(".").partition(".")[0]
    stages = (whole, partial(whole), discarded(whole), discarded(partial(whole)))
    is_checkpoint = name in stages and _CHECKPOINT.fullmatch(whole) is not None
    return is_checkpoint or is_draft(name.removesuffix(DISCARDED))
