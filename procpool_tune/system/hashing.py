"""Gives new processes one order for their sets, which Python would draw afresh in each."""

import os
from collections.abc import Mapping

_VARIABLE, _SEED = "PYTHONHASHSEED", "3141592653"


def with_hash_seed(env: Mapping[str, str]) -> dict[str, str]:
    """The user's own seed wins."""
    return dict(env) if env.get(_VARIABLE, "").isdigit() else {**env, _VARIABLE: _SEED}


def forget_hash_seed() -> None:
    """Python has read it by now, and the user's code should not find it."""
    if os.environ.get(_VARIABLE) == _SEED:
        del os.environ[_VARIABLE]
