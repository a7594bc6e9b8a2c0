"""Works out the `sample_from` entries of a config."""

import inspect
import random
from collections.abc import Callable
from typing import Any

from ..model.errors import SweepError
from ..space.describe import find_undrawn
from ..space.seeded_call import seeded_generators
from ..space.space import Choice, Computed, Group, Node, Point, Space
from ..space.values import unwrap_scalar
from .hyperopt_spaces import translate
from .plan import RandomDraws


def compute(space: Space, point: Point, seed: int) -> Point:
    """`point` with the result of every active function that it does not give already."""
    evaluation = _Evaluation(space, point)
    with seeded_generators(seed):
        evaluation.value(space.root, lazily=False)
    return Point(point.params, evaluation.given)


class _Evaluation:
    def __init__(self, space: Space, point: Point) -> None:
        self._space = space
        self._params = point.params
        self.given = dict(point.given)
        self._under_way: list[str] = []

    def value(self, node: Node, lazily: bool) -> Any:
        if node.name not in self.given:
            if isinstance(node, Choice):
                return self.value(node.options[self._params[node.name]], lazily)
            if isinstance(node, Group):
                if node.kind != "dict":
                    return node.sequence(self.value(item, lazily) for item in node.children())
                if lazily and node.has_computed:
                    return _Config(self, node)
                items = {key: self.value(item, lazily) for key, item in node.items.items()}
                return _Section(items) if lazily else items
            if isinstance(node, Computed):
                self.given[node.name] = self._call(node)
        return node.build(self._params, self.given, self._space.objects)

    def _call(self, node: Computed) -> Any:
        if node.name in self._under_way:
            circle = " -> ".join([*self._under_way, node.name])
            raise SweepError(f"space: sample_from entries depend on one another: {circle}")
        self._under_way.append(node.name)
        function = self._space.functions[node.index]
        try:
            argument = self.value(node.inputs or self._space.root, lazily=True)
            result = _plain(function(argument) if _takes_argument(function) else function())
            if find_undrawn(result) is not None:
                inner = Space.of({"value": translate(result)})
                params = RandomDraws(inner, random.getrandbits(64)).draw(0, {})
                result = _Evaluation(inner, Point(params, {})).value(inner.root, False)["value"]
            return _plain(result)
        except SweepError:
            raise
        except Exception as error:
            raise SweepError(f"space: sample_from for {node.name!r} raised {error!r}") from error
        finally:
            self._under_way.pop()


class _Section(dict[Any, Any]):
    """A dict that also answers to `spec.config.key`, as older Ray Tune code expects."""

    def __getattr__(self, key: str) -> Any:
        if key in self:
            return self[key]
        if key == "config":
            return self
        raise AttributeError(f"the config has no {key!r}")


class _Config(_Section):
    """Computes an entry when it is read, so that functions may use each other in any order."""

    def __init__(self, evaluation: _Evaluation, node: Group) -> None:
        super().__init__(node.items)
        self._evaluation = evaluation

    def __getitem__(self, key: Any) -> Any:
        if key == "config" and key not in self:
            return self
        return self._evaluation.value(super().__getitem__(key), lazily=True)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def _plain(value: Any) -> Any:
    if isinstance(value, _Section) or type(value) is dict:
        return {key: _plain(value[key]) for key in value}
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return unwrap_scalar(value)


def _takes_argument(function: Callable[..., Any]) -> bool:
    try:
        signature = inspect.signature(function)
        signature.bind(None)
    except (TypeError, ValueError):
        return False
    # `np.random.rand(*shape)` could take one, but is not asking for the config.
    return inspect.isfunction(function) or any(
        p.default is p.empty and p.kind is not p.VAR_POSITIONAL
        for p in signature.parameters.values()
    )
