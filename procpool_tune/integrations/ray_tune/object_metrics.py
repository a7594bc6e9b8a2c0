"""What Ray hands back from a trial as objects. A journal cannot hold them, so its folder does."""

import contextlib
import numbers
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from ...model.metrics import STEP
from ...space.values import is_plain, label

OWN_STEP = "_training_iteration"
"""A `training_iteration` that the function gave, in place of the count of reports."""
_OBJECTS, _CONFIG = "_objects", "_config"
_FOLDER, _ERROR = ".objects", ".error.pkl"


def stored(objects: dict[str, Any], directory: Path) -> str:
    (directory / _FOLDER).mkdir(exist_ok=True)
    (directory / _FOLDER / (name := os.urandom(6).hex())).write_bytes(cloudpickle.dumps(objects))
    return name


def packed(result: dict[str, Any], stored_config: str | None, directory: Path) -> dict[str, Any]:
    objects = {
        k: v for k, v in result.items() if not (isinstance(v, numbers.Number) or is_plain(v))
    }
    plain = {**result, **{name: _stand_in(value) for name, value in objects.items()}}
    if STEP in plain:
        plain[OWN_STEP] = plain.pop(STEP)
    if stored_config:
        plain[_CONFIG] = stored_config
    if objects:
        plain[_OBJECTS] = stored(objects, directory)
    return plain


def unpacked(metrics: Mapping[str, Any], directory: Path) -> dict[str, Any]:
    result = dict(metrics)
    if OWN_STEP in result:
        result[STEP] = result.pop(OWN_STEP)
    for name in filter(None, [result.pop(_OBJECTS, None), result.pop(_CONFIG, None)]):
        result |= cloudpickle.loads((directory / _FOLDER / os.path.basename(name)).read_bytes())
    return result


def _stand_in(value: Any) -> Any:
    """For the journal. Schedulers need the numbers in it."""
    if isinstance(value, Mapping):
        return {key: _stand_in(item) for key, item in value.items()}
    is_one_number = hasattr(value, "shape") and all(size == 1 for size in value.shape)
    return value if is_one_number or is_plain(value) else label(value)


@contextlib.contextmanager
def noting_error(directory: Path) -> Iterator[None]:
    (directory / _ERROR).unlink(missing_ok=True)
    try:
        yield
    except Exception as error:
        with contextlib.suppress(Exception):
            (directory / _ERROR).write_bytes(cloudpickle.dumps(type(error)))
        raise


def error_of(directory: Path, text: str, base: type[Exception]) -> Exception:
    """An instance of `base`, and of what the trial raised."""
    with contextlib.suppress(Exception):
        raised = cloudpickle.loads((directory / _ERROR).read_bytes())
        body = {"__str__": lambda self: text, "__init__": lambda self, *_: None}
        for bases in ((base, raised), (raised,)):
            with contextlib.suppress(TypeError):
                return type(f"RayTaskError({raised.__name__})", bases, body)(text)  # type: ignore[no-any-return]
    return base(text)
