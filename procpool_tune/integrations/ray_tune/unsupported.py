"""Refuses the parts of Ray that are not supported, and says what to use in their place.

An option that would change results is never ignored: `refuse` raises if it is set. A name is
different, since libraries import names from Ray that they may never use. `unsupported` therefore
gives a placeholder for any name, which raises only when it is used.
"""

import functools
from typing import NoReturn

_LOGGER = "write a LoggerCallback, or log from the function"
_SEARCH = "use OptunaSearch, with sampler=optuna.samplers.GPSampler() for Bayesian optimisation"
_ALTERNATIVES = {
    "pb2": "use PopulationBasedTraining",
    "bohb": "use HyperBandScheduler or ASHAScheduler with OptunaSearch",
    "replay": "read the schedule from the best result's metrics_dataframe",
    "placementgroup": 'give with_resources a dict such as {"cpu": 2, "gpu": 1}',
    "resourcechanging": 'give with_resources a dict such as {"cpu": 2, "gpu": 1}',
    "mlflow": _LOGGER,
    "wandb": _LOGGER,
    "comet": _LOGGER,
    "search": _SEARCH,
    "suggest": _SEARCH,
}
"""The advice for a name that contains one of these words. The first match is used."""
_OTHERWISE = (
    'docs/details/ray-tune.md lists what is supported; for a cluster, use run(backend="ray")'
)


def refusal(name: str, alternative: str | None = None) -> str:
    """Returns the message for something that is not supported."""
    known = (text for word, text in _ALTERNATIVES.items() if word in name.lower())
    return f"{name} is not supported by procpool_tune: {alternative or next(known, _OTHERWISE)}"


def refuse(owner: str, alternative: str = "leave it out", /, **given: object) -> None:
    """Raises for the first option in `given` whose value is true. `owner` is what takes it."""
    for name, value in given.items():
        if value:
            raise NotImplementedError(refusal(f"{owner}({name}=...)", alternative))


class _Unsupported(type):
    """The type of a placeholder for one of Ray's names.

    A placeholder is a class, because libraries also derive from such names, and test for them with
    `isinstance`. To call it, or to use it as a value, raises.
    """

    path: str

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return unsupported(f"{cls.path}.{name}")

    def __call__(cls, *arguments: object, **named: object) -> NoReturn:
        raise NotImplementedError(refusal(cls.path))

    __str__ = __format__ = __iter__ = __getitem__ = __bool__ = __enter__ = __exit__ = __call__


@functools.cache
def unsupported(path: str) -> type:
    """Returns the placeholder for the name at this dotted path."""
    return _Unsupported(path.rpartition(".")[2], (), {"path": path})


def refuse_if_unsupported(value: object) -> None:
    """Raises if the value is a placeholder."""
    if isinstance(value, _Unsupported):
        value()
