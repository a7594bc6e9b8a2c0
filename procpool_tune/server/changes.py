"""Works out what a page must be sent to bring its data up to date.

A change has one of three forms, which `patched` in the report's server.js applies:

    {"value": new}                        replaces the old value
    {"keys": {key: change or null}}       changes some entries of a dict; null deletes one
    {"keep": count, "append": items}      keeps the start of a list, and adds items after it
"""

from typing import Any


def change(old: object, new: object) -> dict[str, Any]:
    """Return the change that turns `old` into `new`."""
    if isinstance(old, dict) and isinstance(new, dict):
        changed = {
            key: change(old.get(key), value)
            for key, value in new.items()
            if key not in old or (old[key] is not value and old[key] != value)
        }
        return {"keys": changed | dict.fromkeys(old.keys() - new.keys())}
    if isinstance(old, list) and isinstance(new, list):
        differing = (i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
        keep = next(differing, min(len(old), len(new)))
        return {"keep": keep, "append": new[keep:]}
    return {"value": new}
