"""Reports from a Transformers `Trainer`."""

from pathlib import Path
from typing import Any

from .. import get_checkpoint, get_context, new_checkpoint
from ..model.errors import needs_extra
from . import reporting

with needs_extra("ReportCallback", "transformers"):
    import torch
    from transformers import TrainerCallback

__all__ = ["ReportCallback", "checkpoint_folder"]


class ReportCallback(TrainerCallback):
    """Reports each evaluation, as `eval_loss` and so on, and ends `train` on an early stop.

    Args:
        metrics: The names to report, or `{reported name: the Trainer's}`. By default all.
        checkpoint: Have the Trainer save with each evaluation, straight into the sweep, and at no
            other time.
    """

    def __init__(self, metrics: reporting.Names = None, *, checkpoint: bool = False) -> None:
        self._names, self._checkpoint = metrics, checkpoint
        self._is_training = False
        self._began_at: int | None = None
        self._values: dict[str, Any] = {}
        self._reported: tuple[int, set[str]] = (-1, set())
        self._draft: Path | None = None
        self._output_dir = ""

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._checkpoint and (args.load_best_model_at_end or args.save_strategy == "best"):
            raise ValueError(
                "with checkpoint=True the sweep keeps the best model, as best_checkpoint; drop "
                'load_best_model_at_end and save_strategy="best", and see rank_by="best"'
            )
        self._is_training, self._began_at = True, state.global_step
        if state.global_step:
            self._values = {}

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._checkpoint:
            control.should_save = False

    on_epoch_end = on_step_end

    def on_evaluate(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        metrics = more["metrics"]
        if self._reported[0] == state.global_step and metrics.keys() <= self._reported[1]:
            return
        # An attempt that continues must not repeat one from before training, or from its start.
        if self._is_training and 0 < state.global_step == self._began_at:
            return
        self._values.update(metrics)
        if self._checkpoint and self._began_at is None and get_context().attempt > 1:
            return
        if self._checkpoint and self._is_training and state.global_step:
            if self._draft is None:
                self._draft, self._output_dir = _shared(new_checkpoint(), args), args.output_dir
            args.output_dir, control.should_save = str(self._draft), True
        # Each of several data sets is evaluated by itself, under a name of its own.
        elif "eval_runtime" in metrics or not self._is_training:
            self._report(args, state, control)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._is_training = False
        self._report(args, state, control)

    def _report(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        values, self._values, draft, self._draft = self._values, {}, self._draft, None
        if draft is not None:
            args.output_dir = self._output_dir
        if values:
            self._reported = state.global_step, set(values)
            folder = draft if draft and any(draft.iterdir()) else None
            args.distributed_state.wait_for_everyone()
            metrics = reporting.selected(self._names, values)
            stops = state.is_world_process_zero and reporting.is_told_to_stop(metrics, folder)
            control.should_training_stop |= _shared(stops, args)

    on_save = on_step_begin = _report


def _shared(value: Any, args: Any) -> Any:
    """The first rank's."""
    if args.world_size > 1:
        torch.distributed.broadcast_object_list(values := [value])
        return values[0]
    return value


def checkpoint_folder(folder: Path | None = None) -> str | None:
    """What the Trainer saved in a checkpoint: by default the one to continue from, if any."""
    folder = folder or get_checkpoint()
    return str(next(folder.glob("checkpoint-*"))) if folder else None
