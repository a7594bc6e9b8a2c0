"""Orders finished, cut-short and failed trials, for samplers that learn from ranks alone."""

import math

from ..model.observation import Observation

_WORSE_THAN_ANY_RESULT = 1e200


def worst_losses(objectives: int) -> list[float]:
    return [4 * _WORSE_THAN_ANY_RESULT] * objectives


def rankable_losses(observation: Observation, objectives: int) -> list[float]:
    """Finished trials come first; then those cut short, the longest-lived first; then those that
    break constraints, the nearest first; then failures.
    """
    if observation.losses is None:
        return worst_losses(objectives)
    if excess := observation.excess:
        return [_WORSE_THAN_ANY_RESULT * (3.9 - 0.4 / (1 + excess))] * objectives
    if not observation.cut_short:
        return [min(float(loss), _WORSE_THAN_ANY_RESULT) for loss in observation.losses]
    # asinh keeps any finite loss within 711 of zero, so the loss only breaks ties between steps.
    return [
        _WORSE_THAN_ANY_RESULT * (1 + 1 / (observation.step + 1 - math.asinh(loss) / 1500))
        for loss in observation.losses
    ]
