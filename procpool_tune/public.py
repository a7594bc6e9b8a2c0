"""Gives public classes the path that users import them by."""

from typing import TypeVar

Class = TypeVar("Class", bound=type)


def public(cls: Class) -> Class:
    """Marks a class that the package exports, by setting its `__module__` to the package.

    Pickles, tracebacks and `help` then say `procpool_tune.ASHA`, which stays true when the class
    moves to another file. The price is that `inspect.getsource` no longer finds the class itself,
    since it looks in that module's file. It still finds the class's methods.
    """
    cls.__module__ = "procpool_tune"
    return cls
