"""Figures as the plain dicts that plotly.js takes, which is far quicker than plotly's objects."""

import html
from typing import Any

from ..text import value_text

Figure = dict[str, Any]

BLUE, GREY, ORANGE = "#2b6cb0", "#b8c0cc", "#dd6b20"


def caption(value: Any) -> str:
    """plotly reads tags in its labels."""
    return html.escape(value_text(value), quote=False)


def axis(title: str, **more: Any) -> dict[str, Any]:
    return {"title": {"text": caption(title)}, "automargin": True, "zeroline": False, **more}


def figure(
    title: str, traces: list[Any], note: str = "", size: str = "half", **layout: Any
) -> Figure:
    defaults = {"margin": {"t": 10, "r": 20, "b": 45, "l": 60}, "showlegend": False}
    return {"title": title, "note": note, "size": size, "data": traces, "layout": defaults | layout}
