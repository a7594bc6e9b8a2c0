"""Ray's search algorithms. Each only holds arguments for `procpool_tune.run`, which searches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import procpool_tune as pt

from ...space.space import Config
from . import optuna_spaces
from .unsupported import refusal, refuse

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

OneOrMore = str | Sequence[str]
"""A metric or a mode, or one for each of several objectives."""


@dataclass
class Search:
    """The base of Ray's search algorithms. `search` is the argument of that name for `run`."""

    search: str | pt.Searcher
    space: object = None
    """A space that was given to the searcher. Its entries are added to those of `param_space`."""
    metric: OneOrMore | None = None
    mode: OneOrMore | None = None
    points: list[Config] | None = None
    seed: int | None = None
    max_concurrent: int | None = None
    allows_indices: bool = False
    """Whether `points` may give a choice by its index, as old scripts for hyperopt do."""

    def save(self, *arguments: object, **named: object) -> NoReturn:
        advice = "the sweep's folder has all that it knows, so use Tuner.restore or --resume"
        raise NotImplementedError(refusal("Saving or restoring a searcher by itself", advice))

    restore = save_to_dir = restore_from_dir = save


class BasicVariantGenerator(Search):
    """Random and grid search, which is Ray's default.

    Each config of a grid gets its own random draw, unless `constant_grid_search` is set.
    """

    def __init__(
        self,
        points_to_evaluate: list[Config] | None = None,
        max_concurrent: int = 0,
        constant_grid_search: bool = False,
        random_state: int | None = None,
    ) -> None:
        refuse(
            "BasicVariantGenerator",
            "give an int",
            random_state=not isinstance(random_state, int | None),
        )
        super().__init__(
            "random" if constant_grid_search else "independent",
            points=points_to_evaluate,
            seed=random_state,
            max_concurrent=max_concurrent,
        )


class HyperOptSearch(Search):
    """Searches with hyperopt's TPE. `space` may be written with hyperopt's own expressions."""

    def __init__(
        self,
        space: object = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: list[Config] | None = None,
        n_initial_points: int = 20,
        random_state_seed: int | None = None,
        gamma: float = 0.25,
        max_concurrent: int | None = None,
        reward_attr: str | None = None,
    ) -> None:
        from ...search.hyperopt import HyperoptSearcher

        if reward_attr is not None:
            metric, mode = reward_attr, "max"
        super().__init__(
            HyperoptSearcher(n_startup_jobs=n_initial_points, gamma=gamma),
            space,
            metric,
            mode,
            points=points_to_evaluate,
            seed=random_state_seed,
            max_concurrent=max_concurrent,
            allows_indices=True,
        )


class OptunaSearch(Search):
    """Searches with an Optuna sampler. `space` may be Optuna's distributions, or a function."""

    def __init__(
        self,
        space: Mapping[str, object] | Callable[..., Config | None] | None = None,
        metric: OneOrMore | None = None,
        mode: OneOrMore | None = None,
        points_to_evaluate: list[Config] | None = None,
        sampler: "BaseSampler | None" = None,
        study_name: str | None = None,
        storage: object = None,
        seed: int | None = None,
        evaluated_rewards: Sequence[object] | None = None,
    ) -> None:
        refuse("OptunaSearch", "results are in the sweep's folder; see --resume", storage=storage)
        refuse(
            "OptunaSearch",
            "leave it out, and those points are run",
            evaluated_rewards=evaluated_rewards,
        )
        translated = None
        if callable(space):
            translated = optuna_spaces.from_function(space)
        elif space is not None:
            translated = optuna_spaces.from_distributions(space)
        searcher = pt.OptunaSearcher(sampler)
        super().__init__(searcher, translated, metric, mode, points_to_evaluate, seed)


class ConcurrencyLimiter(Search):
    """A copy of another search algorithm, with a limit on how many trials run at once."""

    def __init__(self, searcher: Search, max_concurrent: int, batch: bool = False) -> None:
        refuse("ConcurrencyLimiter", batch=batch)
        super().__init__(**{**vars(searcher), "max_concurrent": max_concurrent})
