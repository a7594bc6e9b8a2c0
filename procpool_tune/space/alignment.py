"""Puts a space in the order of a stored one, since grid cells and draws follow that order."""

from .describe import Description, with_even_ends


def aligned(new: Description, stored: Description) -> Description:
    """`new`, changed only in ways that its author would not count as a change."""
    kind = new["kind"]
    if kind != stored["kind"]:
        return new
    if kind == "dict":
        theirs = {repr(key): (place, item) for place, (key, item) in enumerate(stored["items"])}
        if theirs.keys() != {repr(key) for key, _ in new["items"]}:
            return new
        items = sorted(new["items"], key=lambda pair: theirs[repr(pair[0])][0])
        return {**new, "items": [[key, aligned(item, theirs[repr(key)][1])] for key, item in items]}
    for field in ("items", "options"):
        if field in new and len(new[field]) == len(stored[field]):
            return {**new, field: list(map(aligned, new[field], stored[field]))}
    if "inputs" in new and "inputs" in stored:
        return {**new, "inputs": aligned(new["inputs"], stored["inputs"])}
    if "drawn" in new and "drawn" not in stored:
        named = {"name": new["name"]} if "name" in new else {}
        if {**(with_even_ends(new) or {}), **named} == stored:
            return stored
    return new
