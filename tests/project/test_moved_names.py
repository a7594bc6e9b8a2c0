"""The table of moved names, and the stable paths of public classes."""

import importlib
import inspect
import pickle
import pydoc
import shutil
import typing
from pathlib import Path

import pytest
from support.processes import ROOT, python

import procpool_tune as pt
from procpool_tune import moved

PUBLIC_CLASSES = [name for name in pt.__all__ if isinstance(getattr(pt, name), type)]


@pytest.mark.parametrize("new", moved.MOVED.values())
@pytest.mark.needs_extras
def test_each_line_of_the_table_leads_somewhere(new):
    module, _, name = new.partition(":")
    assert hasattr(importlib.import_module(f"procpool_tune.{module}"), name or "__name__")


def unpickled(path, table, files):
    """What a pickled name leads to, in a package with only our finder and these other files."""
    package = Path("procpool_tune")
    for name, source in {"new.py": "class Thing: ...\nSIZE = 1", **files}.items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(source)
    for name in ("__init__.py", "moved.py"):
        shutil.copy(ROOT / package / name, package)
    with open(package / "moved.py", "a") as file:
        file.write(f"MOVED = {table!r}\n")
    module, _, name = path.partition(":")
    pickled = f"cprocpool_tune.{module}\n{name}\n.".encode()
    source = f"import pickle\ntry: print(pickle.loads({pickled!r}))\n"
    source += "except Exception as error: print(type(error).__name__)"
    return python("-c", source).stdout.strip()


THING = "<class 'procpool_tune.new.Thing'>"


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({}, id="it and its package are gone"),
        pytest.param({"a/__init__.py": ""}, id="it is gone"),
        pytest.param({"a/__pycache__/b.pyc": ""}, id="only bytecode is left"),
        pytest.param({"a/__init__.py": "", "a/b.py": "other = 1"}, id="it has other contents"),
        pytest.param({"a/__init__.py": "", "a/b/__init__.py": ""}, id="it is now a package"),
        pytest.param({"a.py": ""}, id="its package is now a module"),
    ],
)
def test_a_moved_module_is_found_when(files):
    assert unpickled("a.b:Thing", {"a.b": "new"}, files) == THING


def test_a_line_for_a_name_wins_over_the_line_for_its_module():
    table = {"old": "other", "old:Item": "new:Thing"}
    assert unpickled("old:Item", table, {"other.py": "class Item: ..."}) == THING


def test_a_class_that_was_renamed_in_its_module_is_found():
    assert unpickled("new:Item", {"new:Item": "new:Thing"}, {}) == THING


def test_a_second_move_needs_no_change_to_the_first_line():
    assert unpickled("first:Item", {"first": "second", "second:Item": "new:Thing"}, {}) == THING


def test_a_module_keeps_its_own_getattr():
    files = {"old.py": "def __getattr__(name): return name.upper()"}
    assert unpickled("old:other", {"old:Item": "new:Thing"}, files) == "OTHER"


def test_a_constant_is_not_found_at_its_old_path():
    assert unpickled("old:SIZE", {"old": "new"}, {}) == "AttributeError"


def test_a_module_that_never_existed_is_not_found():
    assert unpickled("ol:Thing", {"old": "new"}, {}) == "ModuleNotFoundError"


@pytest.mark.parametrize("name", PUBLIC_CLASSES)
def test_a_public_class_is_pickled_by_its_public_path(name):
    assert pickle.dumps(getattr(pt, name), 0).startswith(f"cprocpool_tune\n{name}\n".encode())


@pytest.mark.parametrize("name", PUBLIC_CLASSES)
def test_a_public_class_has_help_type_hints_and_the_source_of_its_methods(name):
    kind = getattr(pt, name)
    assert inspect.getdoc(kind).splitlines()[0] in pydoc.plain(pydoc.render_doc(kind))
    typing.get_type_hints(kind)
    for method in filter(inspect.isfunction, vars(kind).values()):
        # From 3.14, Python itself makes a method of a class's annotations.
        is_ours = method.__code__.co_filename.startswith(str(ROOT / "procpool_tune"))
        if is_ours and method.__name__ != "__annotate__":
            assert f"def {method.__name__}" in inspect.getsource(method)
