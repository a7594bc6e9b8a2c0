"""Where an experiment goes, and what is kept beside its journal for `Tuner.restore`."""

import contextlib
import itertools
import os
import warnings
from pathlib import Path
from typing import Any

import cloudpickle

import procpool_tune as pt

from ...model import layout
from .configs import RunConfig
from .trials import Naming, Trial

_PREFIX_FILE, _TUNER_FILE = ".trial_ids", "tuner.pkl"


def folder_for(running: RunConfig, name: str, resume: bool) -> Path:
    root = Path(running.storage_path or running.local_dir or "~/ray_results").expanduser()
    return _latest(root, name, exists=resume)


def _latest(root: Path, name: str, exists: bool) -> Path:
    """Ray adds to an experiment of the same name. A sweep is never written over."""
    folders = (root / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    latest = next(folders)
    for following in folders:
        if not ((following if exists else latest) / layout.JOURNAL).exists():
            break
        latest = following
    return latest


def prepare(folder: Path, arguments: tuple[Any, ...]) -> None:
    if not (folder / layout.JOURNAL).exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _PREFIX_FILE).write_text(f"{os.urandom(3).hex()[:5]}_")
        # A callback may hold a file. The sweep can then still be continued with --resume.
        with contextlib.suppress(Exception):
            (folder / _TUNER_FILE).write_bytes(cloudpickle.dumps(arguments))


def id_prefix(folder: Path) -> str:
    return file.read_text() if (file := folder / _PREFIX_FILE).exists() else ""


def can_restore(folder: Path) -> bool:
    return (folder / _TUNER_FILE).exists() and (folder / layout.JOURNAL).exists()


def stored_arguments(folder: Path) -> Any:
    """As in Ray, this unpickles a file from the folder."""
    if not can_restore(folder):
        raise RuntimeError(
            f"{folder} has no {_TUNER_FILE} of ours; to continue a sweep that lacks one, run its "
            "script with `procpool-tune from-ray --resume`"
        )
    if (latest := _latest(folder.parent, folder.name, exists=True)) != folder:
        text = f"{folder} holds the first sweep of that name; the latest is {latest}"
        warnings.warn(text, pt.SweepWarning, stacklevel=3)
    return cloudpickle.loads((folder / _TUNER_FILE).read_bytes())


def stored_trials(folder: Path) -> list[Trial]:
    results = pt.load(folder)
    naming = Naming(results.path.name, "trainable", prefix=id_prefix(results.path))
    return [Trial(naming, trial) for trial in results]
