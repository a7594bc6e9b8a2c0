"""What is not supported, and what to use in its place."""

from typing import Any

_CLASSES = "write a function that calls tune.report and continues from tune.get_checkpoint"
_LOGGER = "write a LoggerCallback, or log from the function"
_SEARCH = "use OptunaSearch, with sampler=optuna.samplers.GPSampler() for Bayesian optimisation"
_ALTERNATIVES = {
    "trainable": _CLASSES,
    "plateau": "write a Stopper",
    "track": "use tune.report",
    "pb2": "use PopulationBasedTraining",
    "bohb": "use HyperBandScheduler or ASHAScheduler with OptunaSearch",
    "replay": "read the schedule from the best result's metrics_dataframe",
    "placementgroup": 'give with_resources a dict such as {"cpu": 2, "gpu": 1}',
    "resourcechanging": 'give with_resources a dict such as {"cpu": 2, "gpu": 1}',
    "xgboost": "call tune.report from a callback of your own",
    "lightgbm": "call tune.report from a callback of your own",
    "keras": "call tune.report from a callback of your own",
    "mlflow": _LOGGER,
    "wandb": _LOGGER,
    "comet": _LOGGER,
    "search": _SEARCH,
    "suggest": _SEARCH,
}
_OTHERWISE = 'see docs/from-ray.md for what is; for a cluster, use run(backend="ray")'


def refusal(name: str, alternative: str | None = None) -> str:
    known = (text for word, text in _ALTERNATIVES.items() if word in name.lower())
    return f"{name} is not supported by procpool_tune: {alternative or next(known, _OTHERWISE)}"


def refuse(owner: str, alternative: str = "leave it out", /, **given: Any) -> None:
    """Raise for the first of these options that is set."""
    for name, value in given.items():
        if value:
            raise NotImplementedError(refusal(f"{owner}({name}=...)", alternative))
