"""Translates hyperopt's `hp.*` spaces into ours, so that every searcher and view can use them.

A hyperopt space is a graph of `pyll` expressions. Its choices and priors become our distributions.
Any other expression, such as `2 ** hp.randint(...)`, becomes a `sample_from` entry whose inputs are
the priors in it, so a searcher still learns from those.

This module never imports hyperopt. If the user has not imported it, the space can hold none of its
expressions. That is why the functions pass `pyll` along.
"""

import math
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .. import limits
from ..space.distributions import Distribution

if TYPE_CHECKING:
    from hyperopt.pyll import Apply


def translate(entry: Any, depth: int = 0) -> Any:
    """Return a space with each hyperopt expression replaced. Anything else comes back as it is."""
    pyll = sys.modules.get("hyperopt.pyll")
    if pyll is None or depth > limits.NESTING:
        return entry
    if isinstance(entry, pyll.Apply):
        return _expression(entry, pyll)
    if type(entry) not in (dict, list, tuple) or not _holds_expression(entry, pyll):
        return entry
    if type(entry) is dict:
        return {key: translate(value, depth + 1) for key, value in entry.items()}
    return type(entry)(translate(item, depth + 1) for item in entry)


def _holds_expression(entry: Any, pyll: ModuleType) -> bool:
    seen, waiting = set(), [entry]
    while waiting:
        item = waiting.pop()
        if isinstance(item, pyll.Apply):
            return True
        if type(item) in (dict, list, tuple) and id(item) not in seen:
            seen.add(id(item))
            waiting += item.values() if type(item) is dict else item
    return False


def _expression(node: "Apply", pyll: ModuleType) -> object:
    """Translate one node of hyperopt's graph, with everything below it."""
    if isinstance(node, pyll.Literal):
        return node.obj
    if node.name == "dict":
        return {key: _expression(value, pyll) for key, value in node.named_args}
    if node.name == "pos_args":
        return tuple(_expression(item, pyll) for item in node.pos_args)
    if node.name == "switch" and node.pos_args[0].name == "hyperopt_param":
        index, *options = node.pos_args
        return _choice(index, [_expression(option, pyll) for option in options], pyll)
    if node.name in ("float", "int") and node.pos_args[0].name == "hyperopt_param":
        parameter = node.pos_args[0]
        if (node.name == "int") == (parameter.pos_args[1].name == "randint"):
            return _parameter(parameter, pyll)
    # Arithmetic and calls are evaluated by hyperopt, on the values that the searcher chose.
    inputs = {n.pos_args[0].obj: n for n in pyll.dfs(node) if n.name == "hyperopt_param"}

    def evaluate(values: Mapping[str, object]) -> object:
        memo = {parameter: values[label] for label, parameter in inputs.items()}
        return pyll.rec_eval(node, memo=memo, print_node_on_error=False)

    return Distribution(
        "sample_from", evaluate, {k: _parameter(n, pyll) for k, n in inputs.items()}
    )


def _choice(parameter: "Apply", options: list[object], pyll: ModuleType) -> Distribution:
    label, prior = parameter.pos_args
    if prior.name != "categorical":
        return Distribution("choice", options, name=label.obj)
    weights = [float(weight) for weight in pyll.rec_eval(prior.pos_args[0])]
    return Distribution("choice", options, weights, name=label.obj)


def _parameter(parameter: "Apply", pyll: ModuleType) -> Distribution:
    """Translate a `hyperopt_param` node, which pairs a label with a prior."""
    label, prior = parameter.pos_args[0].obj, parameter.pos_args[1]
    if prior.name == "categorical":
        return _choice(parameter, list(range(len(pyll.rec_eval(prior.pos_args[0])))), pyll)
    if any(node.name == "hyperopt_param" for node in pyll.dfs(prior)):
        raise ValueError(
            f"space: the bounds of {label!r} depend on another parameter; draw a fraction and "
            "scale it with sample_from"
        )
    named = {"upper": "high", **{key: key for key in ("low", "high", "mu", "sigma", "q")}}
    keywords = {named[key]: value for key, value in prior.named_args if key in named}
    in_order = [keywords[key] for key in ("low", "high", "mu", "sigma", "q") if key in keywords]
    arguments = [pyll.rec_eval(argument) for argument in (*prior.pos_args, *in_order)]
    if prior.name == "randint" and len(arguments) == 1:
        arguments.insert(0, 0)
    if prior.name.endswith("loguniform"):
        # hyperopt takes the logarithms of the bounds, and we take the bounds themselves.
        arguments[:2] = map(math.exp, arguments[:2])
    kind = prior.name.replace("normal", "randn")
    if kind in ("quniform", "qloguniform"):
        kind = f"rounded_{kind[1:]}"
    return Distribution(kind, *arguments, name=label)
