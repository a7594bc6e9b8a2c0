"""Chooses an experiment's folder, and keeps two files there beside the journal.

`tuner.pkl` holds the arguments of the `Tuner`, because `Tuner.restore` is given only a path and a
trainable. `.trial_ids` holds a random prefix for the ids of trials, because scripts rely on Ray's
ids being different in each experiment.
"""

import contextlib
import itertools
import os
import warnings
from pathlib import Path

import cloudpickle

import procpool_tune as pt

from ...model import layout
from .configs import RunConfig, TuneConfig
from .trials import Naming, Trial

TunerArguments = tuple[object, TuneConfig, RunConfig]
"""The contents of `tuner.pkl`. The first item is `param_space`."""

_PREFIX_FILE, _TUNER_FILE = ".trial_ids", "tuner.pkl"


def folder_for(run_config: RunConfig, name: str, resume: bool) -> Path:
    root = Path(run_config.storage_path or run_config.local_dir or "~/ray_results").expanduser()
    return _numbered_folder(root, name, existing=resume)


def _numbered_folder(root: Path, name: str, existing: bool) -> Path:
    """Returns the first of NAME, NAME-2, NAME-3... with no sweep, or the last with one.

    Ray adds to an experiment of the same name. A sweep is never written over, and so gets a number.
    """
    folders = (root / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    folder = next(folders)
    for following in folders:
        if not ((following if existing else folder) / layout.JOURNAL).exists():
            break
        folder = following
    return folder


def prepare_folder(folder: Path, arguments: TunerArguments) -> None:
    """Writes the two files, unless the folder already holds a sweep."""
    if not (folder / layout.JOURNAL).exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _PREFIX_FILE).write_text(f"{os.urandom(3).hex()[:5]}_")
        # Pickling fails if a callback holds an open file. The sweep can still be continued with
        # --resume, so that is no reason to stop.
        with contextlib.suppress(Exception):
            (folder / _TUNER_FILE).write_bytes(cloudpickle.dumps(arguments))


def id_prefix(folder: Path) -> str:
    return file.read_text() if (file := folder / _PREFIX_FILE).exists() else ""


def can_restore(folder: Path) -> bool:
    return (folder / _TUNER_FILE).exists() and (folder / layout.JOURNAL).exists()


def stored_arguments(folder: Path) -> TunerArguments:
    """Reads `tuner.pkl`. As in Ray, this unpickles the file, so the folder must be trusted."""
    if not can_restore(folder):
        raise RuntimeError(
            f"{folder} has no {_TUNER_FILE} of ours; to continue a sweep that lacks one, run its "
            "script with `procpool-tune from-ray --resume`"
        )
    if (latest := _numbered_folder(folder.parent, folder.name, existing=True)) != folder:
        text = f"{folder} holds the first sweep of that name; the latest is {latest}"
        warnings.warn(text, pt.SweepWarning, stacklevel=3)
    arguments: TunerArguments = cloudpickle.loads((folder / _TUNER_FILE).read_bytes())
    return arguments


def stored_trials(folder: Path) -> list[Trial]:
    results = pt.load(folder)
    naming = Naming(results.path.name, "trainable", prefix=id_prefix(results.path))
    return [Trial(naming, trial) for trial in results]
