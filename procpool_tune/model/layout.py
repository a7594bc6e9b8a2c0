"""Where things are in a sweep's folder, as paths relative to it."""

JOURNAL = "journal.jsonl"
LOCK = "lock"
STOP = "stop"
TRASH = ".trash"
TENSORBOARD = "tensorboard"
TRIALS = "trials"
LOG = "output.log"
CHECKPOINTS = "checkpoints"


def trial(trial_id: int) -> str:
    return f"{TRIALS}/{trial_id}"


def log(trial_id: int) -> str:
    return f"{trial(trial_id)}/{LOG}"


def checkpoints(trial_id: int) -> str:
    return f"{trial(trial_id)}/{CHECKPOINTS}"


def checkpoint(trial_id: int, step: int, attempt: int) -> str:
    return f"{checkpoints(trial_id)}/step-{step}-attempt-{attempt}"
