"""JSON without spaces, for the few records that every trial makes."""

import json.encoder
from collections.abc import Callable
from typing import Any

# `json.dumps` builds one of these for each call, which takes as long as a small record does.
_chunks: Callable[[Any, int], list[str]] = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None,
    json.JSONEncoder().default,
    json.encoder.encode_basestring_ascii,
    None,
    ":",
    ",",
    False,
    False,
    True,
)


def to_json(value: Any) -> bytes:
    return "".join(_chunks(value, 0)).encode()
