"""Carries objects from a trial to its results, through files in the trial's folder.

In Ray, a result may hold any object, such as an array, and a failed trial's error is an instance of
the class that was raised. The journal holds only JSON. So `pack` pickles a report's objects into a
file, and leaves placeholders and the file's name in the report. `unpack` puts the objects back.
The class of an error travels in the same way.

To unpickle a file can run any code, so these results must be read only from trusted folders.
"""

import contextlib
import numbers
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import cloudpickle

from ...model.metrics import STEP
from ...model.records import Metrics
from ...space.values import is_plain, label

REPORTED_STEP = "_training_iteration"
"""The journal's name for a `training_iteration` that the trainable itself has reported.

The plain name belongs to the sweep's count of reports.
"""
_OBJECTS_KEY, _CONFIG_KEY = "_objects", "_config"
_FOLDER, _ERROR_FILE = ".objects", ".error.pkl"


def save(objects: Mapping[str, object], directory: Path) -> str:
    """Pickles some fields of a result into a new file, and returns the file's name."""
    (directory / _FOLDER).mkdir(exist_ok=True)
    (directory / _FOLDER / (name := os.urandom(6).hex())).write_bytes(cloudpickle.dumps(objects))
    return name


def pack(result: Metrics, config_file: str | None, directory: Path) -> Metrics:
    """Returns a result in a form that the journal can hold. `config_file` is a name from `save`."""
    objects = {
        k: v for k, v in result.items() if not (isinstance(v, numbers.Number) or is_plain(v))
    }
    plain = {**result, **{name: _placeholder(value) for name, value in objects.items()}}
    if STEP in plain:
        plain[REPORTED_STEP] = plain.pop(STEP)
    if config_file:
        plain[_CONFIG_KEY] = config_file
    if objects:
        plain[_OBJECTS_KEY] = save(objects, directory)
    return plain


def unpack(metrics: Metrics, directory: Path) -> Metrics:
    """Returns the result that `pack` was given."""
    result = dict(metrics)
    if REPORTED_STEP in result:
        result[STEP] = result.pop(REPORTED_STEP)
    for name in filter(None, [result.pop(_OBJECTS_KEY, None), result.pop(_CONFIG_KEY, None)]):
        result |= cloudpickle.loads((directory / _FOLDER / os.path.basename(name)).read_bytes())
    return result


def _placeholder(value: object) -> object:
    """Returns what the journal holds for an object. Numbers stay, since schedulers need them."""
    if isinstance(value, Mapping):
        return {key: _placeholder(item) for key, item in value.items()}
    is_one_number = hasattr(value, "shape") and all(size == 1 for size in value.shape)
    return value if is_one_number or is_plain(value) else label(value)


@contextlib.contextmanager
def saving_error_type(directory: Path) -> Iterator[None]:
    """Saves the class of any exception that leaves the block, for `rebuild_error`."""
    (directory / _ERROR_FILE).unlink(missing_ok=True)
    try:
        yield
    except Exception as error:
        with contextlib.suppress(Exception):
            (directory / _ERROR_FILE).write_bytes(cloudpickle.dumps(type(error)))
        raise


def rebuild_error(directory: Path, text: str, base: type[Exception]) -> Exception:
    """Returns an exception with this text that is both a `base` and of the class that was raised.

    If the two classes cannot be combined, it is only of the class that was raised. If that class
    was not saved or cannot be loaded, it is only a `base`.
    """
    with contextlib.suppress(Exception):
        raised = cloudpickle.loads((directory / _ERROR_FILE).read_bytes())
        # The class's own constructor may need arguments that we do not have.
        body = {"__str__": lambda self: text, "__init__": lambda self, *_: None}
        for bases in ((base, raised), (raised,)):
            with contextlib.suppress(TypeError):
                combined: type[Exception] = type(f"RayTaskError({raised.__name__})", bases, body)
                return combined(text)
    return base(text)
