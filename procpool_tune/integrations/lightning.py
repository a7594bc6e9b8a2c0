"""Reports from a Lightning `Trainer`."""

import contextlib
import importlib
import re
import sys
from pathlib import Path
from typing import Any

from .. import new_checkpoint, report
from ..model.errors import StopTrial, needs_extra
from ..worker.trial_api import wind_down
from . import reporting

__all__ = ["ReportCallback", "checkpoint_file"]

_OLDEST = (1, 9)
_FILE = "checkpoint.ckpt"
_MOMENTS = ("train_epoch_end", "validation_end")


def _early_stopping_classes() -> list[type]:
    """A `Trainer` calls its own package's last, after the module's hook has logged its values."""
    packages = []
    with needs_extra("ReportCallback", "lightning"):
        for name in ("lightning.pytorch", "pytorch_lightning"):
            is_in_use = name in sys.modules
            with contextlib.suppress(ImportError):
                package = importlib.import_module(name)
                if is_in_use or _version(package) >= _OLDEST:
                    packages.append(package)
        packages = packages or [importlib.import_module("pytorch_lightning")]
    for package in packages:
        if _version(package) < _OLDEST:
            raise ImportError(
                f"ReportCallback needs Lightning 1.9 or later, and {package.__name__} is "
                f"{package.__version__}; upgrade it, or call report from a hook of your own"
            )
    return [importlib.import_module(f"{p.__name__}.callbacks").EarlyStopping for p in packages]


def _version(package: Any) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", package.__version__)[:2]))


class ReportCallback(*_early_stopping_classes()):  # type: ignore[misc]
    """Reports what the module has logged, and ends `fit` cleanly when the sweep stops the trial.

    Each value is reported once, so an epoch with no validation has no validation metrics.

    Args:
        metrics: The logged names to report, or `{reported name: logged name}`. By default all.
        checkpoint: Save the trainer's state with each report.
        on: "train_epoch_end", which follows that epoch's validation, or "validation_end".
    """

    _file = _FILE
    _repeats_old_values = False

    def __init__(
        self,
        metrics: reporting.Names = None,
        *,
        checkpoint: bool = False,
        on: str = "train_epoch_end",
    ) -> None:
        # Its bases' constructors cannot be chained. These two name its state in a checkpoint.
        self.monitor, self.mode = f"procpool_tune {on} {metrics}", "min"
        if on not in _MOMENTS:
            raise ValueError(f"on must be one of {_MOMENTS}, not {on!r}")
        self._names = metrics or None
        self._checkpoint = checkpoint
        self._on = on
        self._reported: dict[str, Any] = {}

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass

    def on_fit_end(self, trainer: Any, pl_module: Any) -> None:
        wind_down()

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if self._on == "train_epoch_end":
            self._report(trainer)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if self._on == "validation_end" and not trainer.sanity_checking:
            self._report(trainer)

    def _report(self, trainer: Any) -> None:
        # Lightning keeps an old value, as the same object, until it is logged again.
        earlier = {} if self._repeats_old_values else self._reported
        self._reported = dict(trainer.callback_metrics)
        logged = {k: v for k, v in self._reported.items() if earlier.get(k) is not v}
        metrics = reporting.selected(self._names, logged)
        stopped = False
        folder = new_checkpoint() if self._checkpoint else None
        if folder is not None:
            # Every rank must take part, though only the first writes.
            trainer.save_checkpoint(folder / self._file)
        try:
            if trainer.is_global_zero:
                self._send(metrics, folder)
        except StopTrial:
            stopped = True
        if trainer.strategy.reduce_boolean_decision(stopped, all=False):
            trainer.should_stop = True

    def _send(self, metrics: dict[str, Any], folder: Path | None) -> None:
        report(metrics, checkpoint=folder)


def checkpoint_file(folder: Path | None = None) -> Path | None:
    """What `ReportCallback` saved in a checkpoint: by default the one to continue from, if any."""
    return reporting.file_in_checkpoint(_FILE, folder)
