"""What Ray's callbacks for XGBoost and LightGBM have in common."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import procpool_tune as pt

from .. import reporting
from .checkpoints import Checkpoint
from .in_trial import report


class Reporter:
    CHECKPOINT_NAME: str

    def __init__(
        self,
        metrics: reporting.Names = None,
        filename: str | None = None,
        frequency: int = 0,
        checkpoint_at_end: bool = True,
        results_postprocessing_fn: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
    ) -> None:
        self._names, self._file = metrics or None, filename or self.CHECKPOINT_NAME
        self._frequency, self._at_end = frequency, checkpoint_at_end
        self._postprocess = results_postprocessing_fn or dict

    def _is_due(self, rounds: int) -> bool:
        return bool(self._frequency) and rounds % self._frequency == 0

    def _report(self, values: Mapping[str, Any], model: Any, saves: bool) -> None:
        checkpoint = None
        if saves and hasattr(model, "save_model"):
            checkpoint = Checkpoint(str(pt.new_checkpoint()))
            model.save_model(str(Path(checkpoint, self._file)))
        report(self._postprocess(reporting.selected(self._names, values)), checkpoint=checkpoint)
