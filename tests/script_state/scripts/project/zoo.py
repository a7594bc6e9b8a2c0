from .registry import register


@register
def tiny(x):
    return f"tiny {x}"
