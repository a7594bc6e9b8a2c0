"""JSON without spaces, for the few records that every trial makes."""

from typing import Any

from .internals import compact_json_encoder

_chunks = compact_json_encoder()


def to_json(value: Any) -> bytes:
    return "".join(_chunks(value, 0)).encode()
