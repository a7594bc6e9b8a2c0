"""A callback that reports from a Transformers `Trainer`.

A report must go with the checkpoint of the same step, but a callback cannot save a `Trainer`. It
can only ask for a save, which happens after the evaluation. So with `checkpoint=True`,
`on_evaluate` holds the metrics back and points the Trainer's `output_dir` at a new checkpoint
folder. `on_save` then restores `output_dir` and sends both. The model is written only once.

A Trainer with several evaluation sets calls `on_evaluate` once for each, and does not say which
call is the last. Their metrics are gathered, and sent as one report at the next save, the next step
or the end of training.
"""

from pathlib import Path
from typing import Any, TypeVar

from .. import get_checkpoint, get_context, new_checkpoint
from ..model.errors import needs_extra
from . import reporting

with needs_extra("ReportCallback", "transformers"):
    import torch
    from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

__all__ = ["ReportCallback", "checkpoint_folder"]

_Value = TypeVar("_Value")


class ReportCallback(TrainerCallback):
    """A Transformers callback that reports each of the `Trainer`'s evaluations to the sweep.

    When the sweep stops the trial early, `train` returns in its usual way. See
    docs/guides/transformers.md.

    Args:
        metrics: Which metrics to report. Give a list of names, such as `["eval_loss"]`. To rename
            them, give a dict such as `{"loss": "eval_loss"}`. By default, all are reported.
        checkpoint: Whether the `Trainer` saves a checkpoint with each evaluation, straight into the
            sweep's folder. It then saves at no other time.

    Raises:
        ValueError: `checkpoint` is used with `load_best_model_at_end` or `save_strategy="best"`.
            This is raised when training begins.

    Examples:
        ```python
        from procpool_tune.integrations.transformers import ReportCallback

        def fit(trainer):
            trainer.add_callback(ReportCallback())
            trainer.train()
        ```
    """

    def __init__(self, metrics: reporting.MetricNames = None, *, checkpoint: bool = False) -> None:
        self._names, self._checkpoint = metrics, checkpoint
        self._is_training = False
        self._first_step: int | None = None
        """The step at which training began, or None before it has."""
        self._pending_metrics: dict[str, float] = {}
        self._pending_checkpoint: Path | None = None
        self._reported_step = -1
        self._reported_names: set[str] = set()
        self._original_output_dir: str | None = ""

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if self._checkpoint and (args.load_best_model_at_end or args.save_strategy == "best"):
            raise ValueError(
                "ReportCallback(checkpoint=True) cannot be used with load_best_model_at_end or "
                'save_strategy="best"; remove them. The sweep keeps the best model of each trial '
                'as its best_checkpoint, and rank_by="best" ranks the trials by those models'
            )
        self._is_training, self._first_step = True, state.global_step
        if state.global_step:
            # Training continues from a checkpoint, so an earlier attempt reported these.
            self._pending_metrics = {}

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if self._checkpoint:
            control.should_save = False

    on_epoch_end = on_step_end

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **more: Any
    ) -> None:
        metrics = more["metrics"]
        if self._reported_step == state.global_step and metrics.keys() <= self._reported_names:
            return
        # An attempt that continues from a checkpoint must not repeat that step's evaluation.
        if self._is_training and 0 < state.global_step == self._first_step:
            return
        self._pending_metrics.update(metrics)
        # Nor must it repeat an evaluation from before training. `on_train_begin` decides on that.
        if self._checkpoint and self._first_step is None and get_context().attempt > 1:
            return
        if self._checkpoint and self._is_training and state.global_step:
            if self._pending_checkpoint is None:
                self._pending_checkpoint = _from_first_rank(new_checkpoint(), args)
                self._original_output_dir = args.output_dir
            args.output_dir, control.should_save = str(self._pending_checkpoint), True
        # With several data sets, the name is `eval_NAME_runtime`, and more may follow.
        elif "eval_runtime" in metrics or not self._is_training:
            self._report_pending(args, state, control)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self._is_training = False
        self._report_pending(args, state, control)

    def _report_pending(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        values, self._pending_metrics = self._pending_metrics, {}
        pending, self._pending_checkpoint = self._pending_checkpoint, None
        if pending is not None:
            args.output_dir = self._original_output_dir
        if values:
            self._reported_step, self._reported_names = state.global_step, set(values)
            folder = pending if pending and any(pending.iterdir()) else None
            # Every rank must have written its part of the checkpoint before the first reports it.
            args.distributed_state.wait_for_everyone()
            metrics = reporting.select_metrics(self._names, values)
            stops = state.is_world_process_zero and reporting.report_and_check_stop(metrics, folder)
            control.should_training_stop |= _from_first_rank(stops, args)

    on_save = on_step_begin = _report_pending


def _from_first_rank(value: _Value, args: TrainingArguments) -> _Value:
    """Returns the first rank's value on every rank. All ranks must call this together."""
    if args.world_size > 1:
        torch.distributed.broadcast_object_list(values := [value])
        return values[0]
    return value


def checkpoint_folder(folder: Path | None = None) -> str | None:
    """Return the path of the `Trainer`'s folder in a checkpoint, for `resume_from_checkpoint`.

    Args:
        folder: A checkpoint, such as `results.best.checkpoint`. By default, it is the one that the
            running trial should continue from.

    Returns:
        The path, or None if there is no checkpoint to continue from.

    Examples:
        ```python
        from procpool_tune.integrations.transformers import ReportCallback, checkpoint_folder

        def fit(trainer):
            trainer.add_callback(ReportCallback(checkpoint=True))
            trainer.train(resume_from_checkpoint=checkpoint_folder())
        ```
    """
    folder = folder or get_checkpoint()
    return str(next(folder.glob("checkpoint-*"))) if folder else None
