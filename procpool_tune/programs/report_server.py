"""The source of metrics for a Python program that calls `procpool_tune.report`.

The worker listens on a Unix socket, whose address it gives the program in an environment variable.
The same socket answers `get_checkpoint` and `new_checkpoint`. worker/report_client.py is the other
end.
"""

import json

from .. import limits
from ..worker import trial_api
from ..worker.program_site.procpool_tune_hooks import link
from ..worker.report_client import Call, Reply, TrialInfo
from .metric_sources import ProgramRun
from .socket_source import SocketSource


class ReportServer(SocketSource):
    """Answers the calls of one program. In distributed training only rank 0's reports count."""

    def __init__(self, run: ProgramRun) -> None:
        super().__init__(run)
        self._ranks: set[int] = set()

    def environment(self) -> dict[str, str]:
        trial = self.run.trial
        info = TrialInfo(
            address=self.address,
            objectives=self.run.objectives,
            trial_id=trial.trial_id,
            attempt=trial.attempt,
            seed=trial.seed,
            gpus=tuple(trial.gpus),
            directory=str(trial_api.unmade_directory(trial)),
        )
        return {trial_api.TRIAL_VARIABLE: json.dumps(info._asdict())}

    def check(self, output: str) -> None:
        if self._ranks and 0 not in self._ranks:
            trial, rank = f"trial {self.run.trial.trial_id}", min(self._ranks)
            text = (
                f"only rank 0's reports count, and in {trial} they came from rank {rank}; report "
                "from rank 0"
            )
            self.run.warn(text, "ranks")

    def reply_to(self, line: bytes) -> object:
        try:
            reply = self._answer(Call(**json.loads(line)))
        except (OSError, TypeError, ValueError) as error:
            # The client raises it again, at the line of the program that made the call.
            reply = Reply(error=(type(error).__name__, limits.shorten(str(error), 2_000)))
        return reply._asdict()

    def _answer(self, call: Call) -> Reply:
        if call.function != "report":
            is_new = call.function == "new_checkpoint"
            folder = trial_api.new_checkpoint() if is_new else trial_api.get_checkpoint()
            return Reply(checkpoint=str(folder) if folder else None)
        self._ranks.add(call.rank)
        if call.rank == 0:
            for name in call.metrics:
                link.note("metric", name, "a call of procpool_tune.report")
            self.run.steps.add_step(dict(call.metrics), call.checkpoint)
        return Reply()
