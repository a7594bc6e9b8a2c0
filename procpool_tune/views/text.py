"""Users' values as short, inert text."""

from collections.abc import Mapping
from typing import Any

from ..space.values import Label, flatten, is_plain, label


def inert(text: str, keep: str = "") -> str:
    """Show control characters as escapes, so that a terminal cannot take them for commands."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def value_text(value: Any, longest: int = 40) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    text = str(value) if isinstance(value, Label | str) or is_plain(value) else label(value)
    return inert(text if len(text) <= longest else text[: longest - 3] + "...")


def config_text(config: Any, longest: int = 400) -> str:
    if not isinstance(config, Mapping):
        return value_text(config, longest)
    text = ", ".join(f"{inert(key)}={value_text(value)}" for key, value in flatten(config).items())
    return text if len(text) <= longest else text[: longest - 3] + "..."


def duration_text(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"
