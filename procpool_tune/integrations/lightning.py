"""A callback that reports from a Lightning `Trainer`.

At the end of an epoch, a `Trainer` calls ordinary callbacks before the module's own hook, so they
miss the values that the hook logs. It calls `EarlyStopping` callbacks after the hook. But if
`ReportCallback` were one of those, `trainer.early_stopping_callback` could name it in place of the
user's. So it is an ordinary callback, and adds an `_AfterModuleHook` for just that moment.

Lightning comes as two packages, and each recognises only its own classes, so both callbacks derive
from the class of each package that is installed.
"""

from __future__ import annotations

import contextlib
import importlib
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .. import new_checkpoint, report
from ..model.errors import StopTrial, needs_extra
from ..worker.trial_api import wind_down
from . import reporting

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer
    from torch import Tensor

__all__ = ["ReportCallback", "checkpoint_file"]

_OLDEST_VERSION = (1, 9)
_FILE = "checkpoint.ckpt"
_HOOKS = ("train_epoch_end", "validation_end")


def _callback_classes(class_name: str) -> list[type]:
    """Returns the class of that name in each Lightning package that the script might use.

    A package that is too old is skipped, unless the script has imported it or there is no other.
    """
    packages = []
    with needs_extra("ReportCallback", "lightning"):
        for name in ("lightning.pytorch", "pytorch_lightning"):
            is_in_use = name in sys.modules
            with contextlib.suppress(ImportError):
                package = importlib.import_module(name)
                if is_in_use or _version(package) >= _OLDEST_VERSION:
                    packages.append(package)
        packages = packages or [importlib.import_module("pytorch_lightning")]
    for package in packages:
        if _version(package) < _OLDEST_VERSION:
            raise ImportError(
                f"ReportCallback needs Lightning 1.9 or later, and {package.__name__} is "
                f"{package.__version__}; upgrade it, or call report from a hook of your own"
            )
    modules = (importlib.import_module(f"{package.__name__}.callbacks") for package in packages)
    return [getattr(module, class_name) for module in modules]


def _version(package: ModuleType) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", package.__version__)[:2]))


class _AfterModuleHook(*_callback_classes("EarlyStopping")):  # type: ignore[misc]
    """Calls a function once, after the module's `on_train_epoch_end`, and leaves the trainer."""

    def __init__(self, function: Callable[[Trainer], None]) -> None:
        # The constructors of the bases cannot be chained. Lightning needs only these two
        # attributes, from which it makes a callback's name.
        self.monitor, self.mode = "procpool_tune", "min"
        self._function = function

    def state_dict(self) -> dict[str, object]:
        return {}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.callbacks.remove(self)  # type: ignore[attr-defined]
        self._function(trainer)


class ReportCallback(*_callback_classes("Callback")):  # type: ignore[misc]
    """A Lightning callback that reports what your module logs to the sweep.

    Each value is reported once, so an epoch with no validation has no validation metrics. When the
    sweep stops the trial early, `fit` returns in its usual way. It needs Lightning 1.9 or later.
    See docs/guides/lightning.md.

    Args:
        metrics: Which metrics to report. Give a list of names, such as `["val_loss"]`. To rename
            them, give a dict such as `{"loss": "val_loss"}`. By default, all are reported.
        checkpoint: Whether to save the trainer's state with each report.
        on: When to report. `"train_epoch_end"` reports after each epoch and its validation.
            `"validation_end"` reports after each validation.

    Raises:
        ValueError: `on` is neither of those.

    Examples:
        ```python
        import lightning
        from procpool_tune.integrations.lightning import ReportCallback

        def fit(module, data):
            lightning.Trainer(max_epochs=10, callbacks=[ReportCallback()]).fit(module, data)
        ```
    """

    # The subclass for Ray Tune overrides these two, and `_send`.
    _file = _FILE
    _repeats_old_values = False

    def __init__(
        self,
        metrics: reporting.MetricNames = None,
        *,
        checkpoint: bool = False,
        on: str = "train_epoch_end",
    ) -> None:
        if on not in _HOOKS:
            raise ValueError(f"on must be one of {_HOOKS}, not {on!r}")
        self._names = metrics or None
        self._checkpoint = checkpoint
        self._on = on
        self._reported: dict[str, Tensor] = {}

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: object) -> None:
        # If the module's hook raised, the helper is still there, and must not join the next fit.
        own: Any = trainer
        own.callbacks = [c for c in own.callbacks if not isinstance(c, _AfterModuleHook)]

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        wind_down()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._on == "train_epoch_end":
            trainer.callbacks.append(_AfterModuleHook(self._report))  # type: ignore[attr-defined]

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._on == "validation_end" and not trainer.sanity_checking:
            self._report(trainer)

    def _report(self, trainer: Trainer) -> None:
        # Lightning keeps an old value, as the same object, until that name is logged again.
        earlier = {} if self._repeats_old_values else self._reported
        self._reported = dict(trainer.callback_metrics)
        logged = {k: v for k, v in self._reported.items() if earlier.get(k) is not v}
        metrics = reporting.select_metrics(self._names, logged)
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
        # Only the first rank hears of a stop, and all ranks must leave the loop together.
        if trainer.strategy.reduce_boolean_decision(stopped, all=False):
            trainer.should_stop = True

    def _send(self, metrics: Mapping[str, Tensor], folder: Path | None) -> None:
        report(metrics, checkpoint=folder)


def checkpoint_file(folder: Path | None = None) -> Path | None:
    """Return the path of the trainer's file in a checkpoint, to pass to `fit` as `ckpt_path`.

    Args:
        folder: A checkpoint, such as `results.best.checkpoint`. By default, it is the one that the
            running trial should continue from.

    Returns:
        The path, or None if there is no checkpoint to continue from.

    Examples:
        ```python
        import lightning
        from procpool_tune.integrations.lightning import ReportCallback, checkpoint_file

        def fit(module, data):
            trainer = lightning.Trainer(max_epochs=10, callbacks=[ReportCallback(checkpoint=True)])
            trainer.fit(module, data, ckpt_path=checkpoint_file())
        ```
    """
    return reporting.file_in_checkpoint(_FILE, folder)
