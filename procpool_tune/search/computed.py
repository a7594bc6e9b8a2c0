"""Evaluates the `sample_from` functions of a config.

A function may read other entries of the config, and those may be functions too. The space does not
say which depends on which. So each function is given a lazy config, which computes an entry when it
is first read. Every function runs at most once, and a cycle is reported by name. The global random
generators are seeded meanwhile, so that a resumed sweep computes the same values.
"""

import inspect
import random
from collections.abc import Callable, Hashable
from typing import Any

from ..model.errors import SweepError
from ..space.describe import find_undrawn
from ..space.seeded_call import seeded_generators
from ..space.space import Choice, Computed, Group, Node, Point, Space
from ..space.values import unwrap_scalar
from .hyperopt_spaces import translate
from .plan import RandomDraws


def compute(space: Space, point: Point, seed: int) -> Point:
    """Return `point` with the result of every active function that it does not give already."""
    evaluation = _Evaluation(space, point)
    with seeded_generators(seed):
        evaluation.value(space.root, lazily=False)
    return Point(point.params, evaluation.given)


class _Evaluation:
    """The evaluation of one config, which remembers each function's result in `given`."""

    def __init__(self, space: Space, point: Point) -> None:
        self._space = space
        self._params = point.params
        self.given = dict(point.given)
        self._call_stack: list[str] = []

    def value(self, node: Node, lazily: bool) -> object:
        """Return a node's value. With `lazily`, a dict's functions run only when they are read."""
        if node.name not in self.given:
            if isinstance(node, Choice):
                return self.value(node.options[self._params[node.name]], lazily)
            if isinstance(node, Group):
                if node.kind != "dict":
                    return node.sequence(self.value(item, lazily) for item in node.children())
                if lazily and node.has_computed:
                    return _LazyDict(self, node)
                items = {key: self.value(item, lazily) for key, item in node.items.items()}
                return _AttributeDict(items) if lazily else items
            if isinstance(node, Computed):
                self.given[node.name] = self._call(node)
        return node.build(self._params, self.given, self._space.objects)

    def _call(self, node: Computed) -> object:
        if node.name in self._call_stack:
            circle = " -> ".join([*self._call_stack, node.name])
            raise SweepError(f"space: sample_from entries depend on one another: {circle}")
        self._call_stack.append(node.name)
        function = self._space.functions[node.index]
        try:
            argument = self.value(node.inputs or self._space.root, lazily=True)
            result = _plain(function(argument) if _takes_argument(function) else function())
            if find_undrawn(result) is not None:
                # The function returned a distribution, which is drawn from at random.
                inner = Space.of({"value": translate(result)})
                params = RandomDraws(inner, random.getrandbits(64)).draw(0, {})
                drawn = _Evaluation(inner, Point(params, {})).value(inner.root, lazily=False)
                assert isinstance(drawn, dict)
                result = drawn["value"]
            return _plain(result)
        except SweepError:
            raise
        except Exception as error:
            raise SweepError(f"space: sample_from for {node.name!r} raised {error!r}") from error
        finally:
            self._call_stack.pop()


class _AttributeDict(dict[Hashable, Any]):
    """A dict that also supports `spec.config.key`, as older Ray Tune code expects."""

    def __getattr__(self, key: str) -> object:
        if key in self:
            return self[key]
        if key == "config":
            return self
        raise AttributeError(f"the config has no {key!r}")


class _LazyDict(_AttributeDict):
    """A dict that computes an entry when it is read, so that functions can use each other."""

    def __init__(self, evaluation: _Evaluation, node: Group) -> None:
        super().__init__(node.items)
        self._evaluation = evaluation

    def __getitem__(self, key: Hashable) -> object:
        if key == "config" and key not in self:
            return self
        return self._evaluation.value(super().__getitem__(key), lazily=True)

    def get(self, key: Hashable, default: object = None) -> object:
        return self[key] if key in self else default  # noqa: SIM401


def _plain(value: object) -> object:
    """Return a function's result without lazy dicts or numpy scalars in it."""
    if isinstance(value, _AttributeDict) or type(value) is dict:
        return {key: _plain(value[key]) for key in value}
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_plain, value))
    return unwrap_scalar(value)


def _takes_argument(function: Callable[..., object]) -> bool:
    """Return whether a `sample_from` function expects the config."""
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
