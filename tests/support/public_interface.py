"""Describes the public names, their signatures and the command line's help, as text.

After a deliberate change, write the committed copy again and review its diff:

    PYTHONPATH=tests python -m support.public_interface

Annotations are left out. They name internal types, which may move without affecting a caller.
"""

import enum
import importlib
import inspect
import os
import pkgutil
import re
from pathlib import Path

import click

import procpool_tune as pt
from procpool_tune import integrations
from procpool_tune.cli import main

RECORD = Path(__file__).parents[1] / "project" / "public_interface.txt"


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("procpool_tune")


def signature(function):
    given = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in given.parameters.values()]
    text = str(inspect.Signature(parameters))
    # The repr of a default may hold an address, or the path of an internal class.
    return re.sub(r"<[^<>]* at 0x\w+>", "<object>", text)


def describe(name, value):
    if isinstance(value, type) and is_ours(value):
        yield from describe_class(name, value)
    elif inspect.isroutine(value) and is_ours(value):
        yield f"{name}{signature(value)}"
    else:
        yield name


def describe_class(name, kind):
    bases = list(filter(is_public_base, kind.__mro__[1:]))
    yield f"class {name}" + (f"({bases[0].__name__})" if bases else "")
    if issubclass(kind, enum.Enum):
        yield from (f"    {member.name} = {member.value!r}" for member in kind)
        return
    members = {key for base in kind.__mro__ if is_ours(base) for key in vars(base)}
    if hasattr(kind, "_fields"):
        yield f"    __new__{signature(kind)}"
    for key in sorted(members):
        if key in ("__init__", "__call__", "__len__", "__getitem__") or not key.startswith("_"):
            member = getattr(kind, key)
            # scikit-learn adds methods to its subclasses, which differ between its versions.
            if not (inspect.isfunction(member) and key.endswith("_request")):
                yield from describe(f"    {key}", member)


def is_public_base(kind):
    return kind.__module__ == "procpool_tune" or issubclass(kind, BaseException)


def public_modules():
    """Each integration lists its public names in `__all__`, and its helper modules list none."""
    yield pt
    for name in sorted(found.name for found in pkgutil.iter_modules(integrations.__path__)):
        module = importlib.import_module(f"{integrations.__name__}.{name}")
        if hasattr(module, "__all__"):
            yield module.tune if name == "ray_tune" else module


def help_texts():
    top = click.Context(
        main, info_name="procpool-tune", terminal_width=100, **main.context_settings
    )
    yield f"$ procpool-tune --help\n{top.get_help()}\n"
    for name, command in sorted(main.commands.items()):
        context = click.Context(command, top, name, **command.context_settings)
        yield f"$ procpool-tune {name} --help\n{context.get_help()}\n"


def public_interface():
    lines = []
    for module in public_modules():
        lines.append(f"# {module.__name__}")
        for name in sorted(module.__all__):
            lines += describe(name, getattr(module, name))
        lines.append("")
    # Users get this class from a function, and cannot import it by name.
    lines += [*describe("get_context()", type(pt.get_context())), ""]
    return "\n".join([*lines, *help_texts()])


if __name__ == "__main__":
    os.environ.setdefault("KERAS_BACKEND", "torch")
    RECORD.write_text(public_interface())
