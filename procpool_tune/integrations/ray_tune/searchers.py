"""Ray's search algorithms, as arguments for `procpool_tune.run`."""

from dataclasses import dataclass
from typing import Any, NoReturn

import procpool_tune as pt

from . import optuna_spaces
from .unsupported import refusal, refuse


@dataclass
class Search:
    search: str | pt.Searcher
    space: Any = None
    metric: Any = None
    mode: Any = None
    points: list[Any] | None = None
    seed: int | None = None
    max_concurrent: int | None = None
    allows_indices: bool = False

    def save(self, *arguments: Any, **named: Any) -> NoReturn:
        advice = "the sweep's folder has all that it knows, so use Tuner.restore or --resume"
        raise NotImplementedError(refusal("Saving or restoring a searcher by itself", advice))

    restore = save_to_dir = restore_from_dir = save


class BasicVariantGenerator(Search):
    def __init__(
        self,
        points_to_evaluate: list[Any] | None = None,
        max_concurrent: int = 0,
        constant_grid_search: bool = False,
        random_state: int | None = None,
    ) -> None:
        refuse(
            "BasicVariantGenerator",
            "give an int",
            random_state=not isinstance(random_state, int | None),
        )
        search = "random" if constant_grid_search else "independent"
        super().__init__(search, None, None, None, points_to_evaluate, random_state, max_concurrent)


class HyperOptSearch(Search):
    def __init__(
        self,
        space: Any = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: list[Any] | None = None,
        n_initial_points: int = 20,
        random_state_seed: int | None = None,
        gamma: float = 0.25,
        max_concurrent: int | None = None,
        reward_attr: str | None = None,
    ) -> None:
        from ...search.hyperopt import HyperoptSearcher

        if reward_attr is not None:
            metric, mode = reward_attr, "max"
        searcher = HyperoptSearcher(n_startup_jobs=n_initial_points, gamma=gamma)
        super().__init__(
            searcher,
            space,
            metric,
            mode,
            points_to_evaluate,
            random_state_seed,
            max_concurrent,
            True,
        )


class OptunaSearch(Search):
    def __init__(
        self,
        space: Any = None,
        metric: Any = None,
        mode: Any = None,
        points_to_evaluate: list[Any] | None = None,
        sampler: Any = None,
        study_name: str | None = None,
        storage: Any = None,
        seed: int | None = None,
        evaluated_rewards: list[Any] | None = None,
    ) -> None:
        refuse("OptunaSearch", "results are in the sweep's folder; see --resume", storage=storage)
        refuse(
            "OptunaSearch",
            "leave it out, and those points are run",
            evaluated_rewards=evaluated_rewards,
        )
        if callable(space):
            space = optuna_spaces.from_function(space)
        elif space is not None:
            space = optuna_spaces.from_distributions(space)
        super().__init__(pt.OptunaSearcher(sampler), space, metric, mode, points_to_evaluate, seed)


class ConcurrencyLimiter(Search):
    def __init__(self, searcher: Search, max_concurrent: int, batch: bool = False) -> None:
        refuse("ConcurrencyLimiter", batch=batch)
        super().__init__(**{**vars(searcher), "max_concurrent": max_concurrent})
