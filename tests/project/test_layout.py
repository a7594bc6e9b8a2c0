"""Imports go one way, and what users may import is chosen on purpose."""

import ast
import graphlib
import importlib.util
import inspect

from support.processes import ROOT, python

import procpool_tune as pt
from procpool_tune.options import OPTIONS

LAYERS = [
    {"limits", "moved", "public"},
    {"space"},
    {"model"},
    {"system"},
    {"store", "search", "schedulers", "gpus"},
    {"script_state"},
    {"script_state.reset"},
    {"script_state.load"},
    {"worker"},
    {"worker.keeper", "script_state.capture"},
    {"core", "backends", "views"},
    {"programs", "results", "server"},
    {"options"},
    {"supervisor", "programs.sweep_file"},
    {"api"},
    {"__init__"},
    {"integrations"},
    {"cli"},
    {"__main__"},
]
"""From the bottom up. A subfolder that is not listed belongs to its parent's layer."""
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
PACKAGE = ROOT / "procpool_tune"
MODULES = {".".join(p.relative_to(PACKAGE).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")}


def imports(module):
    """The package's own modules that a module imports, anywhere in it."""
    package = f"procpool_tune.{module}".rpartition(".")[0]
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{source}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for top, _, name in (name.partition(".") for name in names):
            if top == "procpool_tune":
                parent = name.rpartition(".")[0]
                yield next(
                    (
                        n
                        for n in (name, f"{name}.__init__", parent, f"{parent}.__init__")
                        if n in MODULES
                    ),
                    "__init__",
                )


def layer_of(module):
    return max((name for name in HEIGHT if f"{module}.".startswith(f"{name}.")), key=len)


def test_each_layer_imports_only_from_those_below_it():
    for module in MODULES:
        for imported in imports(module):
            ours, theirs = layer_of(module), layer_of(imported)
            allowed = ours == theirs or HEIGHT[theirs] < HEIGHT[ours]
            assert allowed, f"{module} imports {imported}"


def test_no_imports_form_a_cycle():
    order = graphlib.TopologicalSorter({name: set(imports(name)) for name in MODULES})
    assert set(order.static_order()) == set(MODULES)


def test_importing_the_package_imports_nothing_else():
    source = "import sys, procpool_tune; print([m for m in sys.modules if 'procpool_tune.' in m])"
    assert python("-c", source).stdout == "[]\n"


def test_every_public_name_is_typed():
    tree = ast.parse((PACKAGE / "__init__.py").read_text())
    typed = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname}
    assert typed == set(pt.__all__)


def test_every_argument_of_run_is_described_once():
    assert set(inspect.signature(pt.run).parameters) == set(OPTIONS)
