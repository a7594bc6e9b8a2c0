"""Finds the settings object that a function such as `@cache def get_settings()` holds."""

import argparse
import functools
import inspect
import types
from typing import Any

from ..slot.state.measures import holds_a_resource, is_larger
from ..system.modules import is_users

CACHED: Any = type(functools.cache(print))
_LARGEST_BYTES = 256 * 1024


def held_by(function: Any) -> tuple[Any, ...]:
    """That object, or nothing. Data, and values such as a device's name, are each worker's own."""
    if type(function) is not CACHED or not is_users(function.__module__):
        return ()
    code = getattr(function.__wrapped__, "__code__", None)
    if code is None or function.cache_info().currsize != 1 or _takes_arguments(code):
        return ()
    value = function()
    is_plain = isinstance(value, dict | argparse.Namespace | types.SimpleNamespace)
    is_settings = is_plain or is_users(type(value).__module__)
    is_light = is_settings and not is_larger(value, _LARGEST_BYTES) and not holds_a_resource(value)
    return (value,) if is_light else ()


def _takes_arguments(code: types.CodeType) -> bool:
    starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return bool(code.co_argcount or code.co_kwonlyargcount or starred)
