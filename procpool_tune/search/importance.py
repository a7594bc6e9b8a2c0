"""How much each dimension matters, by rustuna's PED-ANOVA (Watanabe et al., 2023)."""

import rustuna

from ..model.errors import SweepError
from ..model.objective import Objective
from ..model.observation import Observation
from ..model.state import SweepState
from ..system.sample import Sample
from .axes import Axes
from .base import observe
from .ranking import rankable_losses

_FEWEST_TRIALS = 4
_FEWEST_GOOD = 5
_MOST_TRIALS = 100_000


def importances(state: SweepState, metric: str | None = None) -> dict[str, float]:
    known = state.objective
    metric = metric or next(iter(known.metrics), None)
    if metric is None or not (known.has_seen(metric) or metric in known.metrics):
        raise SweepError(f"importances need the name of a metric, one of: {known.names_seen()}")
    mode = known.modes[known.metrics.index(metric) if metric in known.metrics else 0]
    is_ranked_by_best = known.ranks_by_best and metric in known.metrics
    objective = Objective([metric], [mode], "best" if is_ranked_by_best else "last")
    observations = (observe(trial, objective) for trial in state.trials if trial.confirms is None)
    usable = Sample[Observation](_MOST_TRIALS).of(seen for seen in observations if seen.losses)
    if len(usable) < _FEWEST_TRIALS:
        raise SweepError(
            f"importances need at least {_FEWEST_TRIALS} trials that ended with a finite value of "
            f"{metric!r}, and there are {len(usable)}"
        )
    axes, study = Axes(state.space, rustuna), rustuna.create_study()
    for observation in usable:
        loss = rankable_losses(observation, 1)[0]
        study.add_trial(axes.finished_trial(observation.params, value=loss))
    # The best tenth of a small sweep is too few trials to tell anything from.
    good_share = min(max(0.1, _FEWEST_GOOD / len(usable)), 0.5)
    evaluator = rustuna.importance.PedAnovaImportanceEvaluator(target_quantile=good_share)
    shares = rustuna.importance.get_param_importances(study, evaluator=evaluator)
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
