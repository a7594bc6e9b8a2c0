"""Reads from source code what no object remembers: imports, assignments and calls.

Libraries are too large to compare with a new import, so the script's changes to them are found in
its source. An assignment such as `Image.MAX_IMAGE_PIXELS = None` tells only where to look, and the
value that is there now is sent. A call such as `gymnasium.register(...)` cannot be sent, and is
noted, for a warning or a hint.

The source also gives the order of the script's imports, the statement that made each decorated
function, and the objects that the script has assigned or seeded.
"""

import ast
import collections
import contextlib
import functools
import gc
import importlib.util
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ...system.modules import is_standard, is_users, namespace_of
from .. import introspection
from ..introspection import ATTRIBUTE, CONTENTS, ITEM, Edit, Namespace, ObjectPath, Step
from ..settings import BY_MODULE

MODULE_LEVEL = "<module>"
_WRAPPER_DEPTH, _WRAPPER_WIDTH = 5, 1_000

_COLLECTIONS = (dict, list, set)
_SEEDS = re.compile("seed|set_?state")
_REGISTERS = re.compile(r"\.(register|add_(\w*constructor|representer|safe_globals)|DEFINE_)\w*$")
_SETS = re.compile(r"\.((set|enable|disable|use|init)_\w+|config\.update)$")
_CHANGES_NO_RESULT = re.compile(r"seed|verbosity|progress|thread|^(seaborn|mlflow|wandb|optuna)\.")
"""These calls need no warning: a trial has its own seed and threads, and the rest only log."""


class Use(NamedTuple):
    """An expression such as `torch.backends.cudnn.benchmark`, with its function and line."""

    name: str
    steps: tuple[Step, ...]
    function: str
    line: int


class Definition(NamedTuple):
    """A top-level statement that binds a name, which a worker can run again."""

    file: str
    statement: ast.stmt

    @property
    def first_line(self) -> int:
        decorators = getattr(self.statement, "decorator_list", None)
        return (decorators[0] if decorators else self.statement).lineno


class Statements:
    """The imports, assignments and calls in the source of a script, a notebook or a module."""

    def __init__(self, sources: Mapping[str, str], namespace: Namespace) -> None:
        self.namespace = namespace
        self.modules: list[str] = []
        """The modules that it imports, in order. Some imports may never have run."""
        self.imported: dict[str, ObjectPath] = {}
        """Where each name that an import binds is from."""
        self.assignments: list[Use] = []
        """The assignments to attributes and items, and the names that are declared `global`."""
        self.calls: list[Use] = []
        self._definitions: dict[str, list[Definition]] = collections.defaultdict(list)
        """The statements at the top level that make a name by wrapping a function or a class."""
        self._rebound: collections.Counter[str] = collections.Counter()
        for file, text in sources.items():
            with contextlib.suppress(SyntaxError, ValueError, RecursionError):
                with warnings.catch_warnings(action="ignore"):
                    tree = ast.parse(text)
                for node, function in _walk(tree, MODULE_LEVEL):
                    self._read(node, function, file)

    def only_imported(self) -> dict[str, ObjectPath]:
        """Returns the names that nothing but an import binds."""
        return {name: path for name, path in self.imported.items() if not self._rebound[name]}

    def definitions(self) -> Iterator[tuple[str, Definition]]:
        """Yields each wrapped name with the statement that made it, where that can be told."""
        for name, candidates in self._definitions.items():
            # A notebook's later cell replaces an earlier one. An `if` may go either way.
            possible = [one for one in candidates if one.file == candidates[-1].file]
            if lines := _first_lines(self.namespace.get(name), name):
                possible = [one for one in possible if one.first_line in lines]
            if len(possible) == 1:
                yield name, possible[0]

    def _read(self, node: ast.AST, function: str, file: str) -> None:
        at_top = function == MODULE_LEVEL
        match node:
            case ast.Import(names):
                for alias in names:
                    self.modules.append(alias.name)
                    bound = alias.name if alias.asname else alias.name.partition(".")[0]
                    self.imported[alias.asname or bound] = ObjectPath(bound)
            case ast.ImportFrom(module, names, level):
                with contextlib.suppress(ImportError):
                    package = self.namespace.get("__package__")
                    relative = "." * level + (module or "")
                    self._read_from(importlib.util.resolve_name(relative, package), names)
            case ast.Global(names):
                self._rebound.update(names)
                self.assignments += (Use(name, (), function, node.lineno) for name in names)
            case ast.Name(name, ast.Store()) if at_top:
                self._rebound[name] += 1
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store()):
                self.assignments += _use(node, function)
            case ast.Call(called, arguments):
                self.calls += _use(called, function)
                is_import = ast.unparse(called).endswith(("import_module", "__import__"))
                if is_import and arguments and isinstance(arguments[0], ast.Constant):
                    self.modules.append(str(arguments[0].value))
            case ast.FunctionDef(name) | ast.ClassDef(name) if at_top and node.decorator_list:
                self._definitions[name].append(Definition(file, node))
            case ast.Assign([ast.Name(name)], ast.Call(args=[ast.Name(wrapped), *_])) if at_top:
                if wrapped != name and hasattr(self.namespace.get(wrapped), "__code__"):
                    self._definitions[name].append(Definition(file, node))

    def _read_from(self, module: str, names: list[ast.alias]) -> None:
        self.modules.append(module)
        pairs = [(alias.name, alias.asname or alias.name) for alias in names]
        if names[0].name == "*":
            theirs = getattr(sys.modules.get(module), "__dict__", {})
            pairs = [(name, name) for name in self.namespace if name in theirs and name[0] != "_"]
        for name, bound in pairs:
            self.modules.append(f"{module}.{name}")
            self.imported[bound] = ObjectPath(module).attribute(name)


def _first_lines(wrapper: object, name: str) -> set[int]:
    """Returns the first lines of the script's functions of this name that a wrapper holds."""
    starts, level = set(), [wrapper]
    for _ in range(_WRAPPER_DEPTH):
        inner: list[object] = []
        for item in level[:_WRAPPER_WIDTH]:
            if type(item) is types.FunctionType:
                code = item.__code__
                if code.co_name == name and item.__globals__.get("__name__") == "__main__":
                    starts.add(code.co_firstlineno)
                inner += [vars(item), *(item.__closure__ or ())]
            elif not issubclass(type(item), type | types.ModuleType):
                inner += gc.get_referents(item)
        level = [] if starts else inner
    return starts


def _walk(node: ast.AST, function: str) -> Iterator[tuple[ast.AST, str]]:
    """Yields each node in source order, with the name of the function or class around it."""
    for child in ast.iter_child_nodes(node):
        yield child, function
        opens_scope = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        yield from _walk(child, child.name if opens_scope else function)  # type: ignore[attr-defined]


def _use(node: ast.expr, function: str) -> list[Use]:
    """Returns an expression as one `Use`, or nothing unless it is a name and constant steps."""
    steps: list[Step] = []
    while True:
        match node:
            case ast.Attribute(node, name):
                steps.insert(0, (ATTRIBUTE, name))
            case ast.Subscript(node, ast.Constant(key)):
                steps.insert(0, (ITEM, key))
            case ast.Name(name):
                return [Use(name, tuple(steps), function, node.lineno)]
            case _:
                return []


def library_assignments(
    statements: Statements, uses: list[Use], calls: list[Use]
) -> Iterator[Edit]:
    """Yields edits for `Image.MAX_IMAGE_PIXELS = None`, `STOP_WORDS.add("the")` and the like.

    Each has the value that is there now, so a statement that never ran does no harm.
    """
    for use in uses:
        if (path := _library_path(statements, use)) and use.steps:
            for value in _value_at(path):
                yield Edit(path, value, through_hooks=True)
    for use in calls:
        if path := _library_path(statements, use._replace(steps=use.steps[:-1])):
            for value in _value_at(path):
                if type(value) in _COLLECTIONS and use.steps:
                    yield from edits_to_contents(path, value)


def edits_to_contents(path: ObjectPath, value: Any) -> Iterator[Edit]:
    """Yields the edits that give a new import's object the contents of this one."""
    if type(value) in _COLLECTIONS:
        yield Edit(path.then((CONTENTS, None)), value.copy())
    elif introspection.has_plain_state(value):
        for step, part in introspection.children(value).items():
            if type(step[1]) in introspection.ATOMS:
                yield Edit(path.then(step), part)


def set_up_calls(statements: Statements, calls: list[Use]) -> Iterator[tuple[str, bool]]:
    """Yields each call that workers go without, and whether a trial might not fail for it."""
    for use in calls:
        path = _library_path(statements, use)
        if path is None or is_standard(path.module):
            continue
        name = str(path)
        if _REGISTERS.search(name):
            yield name, False
        elif _SETS.search(name) and not _is_covered(name):
            yield name, True


def _is_covered(name: str) -> bool:
    """Returns whether a call needs no warning, as its setting is inherited or harmless."""
    is_inherited = name.partition(".")[0] in BY_MODULE and ".init_" not in name
    return is_inherited or bool(_CHANGES_NO_RESULT.search(name))


def _library_path(statements: Statements, use: Use) -> ObjectPath | None:
    """Returns the path in a library that an expression leads to, if it leads into one."""
    root = statements.imported.get(use.name)
    if root is None:
        module = namespace_of(statements.namespace.get(use.name)).get("__name__")
        root = ObjectPath(module) if type(module) is str else None
    elif use.name in statements.namespace and not any(
        value is statements.namespace[use.name] for value in _value_at(root)
    ):
        return None
    if root is None or is_users(root.module) or root.module not in sys.modules:
        return None
    path = ObjectPath(root.module, root.steps + use.steps)
    # A worker has its own streams, path and environment.
    if str(path).startswith(("sys.", "os.environ", "procpool_tune.")):
        return None
    return path


def _value_at(path: ObjectPath) -> list[object]:
    """Returns the value in a list, which is empty if there is none or a look-up would import."""

    def step_into(owner: object, step: Step) -> Any:
        is_lazy = type(owner) is types.ModuleType and step[1] not in vars(owner)
        if is_lazy and step[0] == ATTRIBUTE:
            raise AttributeError(step[1])
        return introspection.get(owner, step)

    try:
        return [functools.reduce(step_into, path.steps, sys.modules[path.module])]
    except Exception:
        return []


class ScriptWrites:
    """Tells which objects the script is seen to assign to or to seed, by their identity.

    Names would not do: `self.out = ...` in the script says nothing about a module's `out`. So each
    expression is followed to the object that it leads to now. One that starts at a local variable
    of a function that has returned leads nowhere, unless that is `self` in a method that the script
    calls.
    """

    def __init__(
        self,
        sources: Iterable[tuple[Statements, Callable[[Use], bool]]],
        local_variable: Callable[[str, str], list[object]],
    ) -> None:
        """`sources` has the script first, and with each source a test of whether a line has run."""
        self._sources = list(sources)
        self._script = self._sources[0][0]
        self._local_variable = local_variable

    def assigns(self, owner: object, step: Step) -> bool:
        """Returns whether the script assigns to this attribute or item of this very object."""
        for statements, may_have_run in self._sources:
            for use in filter(may_have_run, statements.assignments):
                if use.steps:
                    owners = self._owners(statements, use) if use.steps[-1] == step else []
                    if any(found is owner for found in owners):
                        return True
                elif step == (ATTRIBUTE, use.name) and namespace_of(owner) is statements.namespace:
                    return True
        return False

    @functools.cached_property
    def seeded(self) -> list[object]:
        """The objects on which the script calls a method such as `seed` or `set_state`."""
        return [
            owner
            for statements, may_have_run in self._sources
            for call in filter(may_have_run, statements.calls)
            if call.steps and _SEEDS.search(str(call.steps[-1][1]))
            for owner in self._owners(statements, call)
        ]

    def _owners(self, statements: Statements, use: Use) -> list[object]:
        """Returns the objects that an expression may lead to, short of its last step."""
        steps = use.steps[:-1]
        if statements is self._script and (local := self._local_variable(use.function, use.name)):
            found = local
        elif use.name in statements.namespace:
            found = [statements.namespace[use.name]]
        elif use.name in statements.imported:
            module, first_steps = statements.imported[use.name]
            found, steps = [sys.modules.get(module)], first_steps + steps
        elif use.name == "self":
            method = ((ATTRIBUTE, use.function),)
            calls = [c for c in self._script.calls if c.steps[-1:] == method and c.name != "self"]
            found = [owner for call in calls for owner in self._owners(self._script, call)]
        else:
            found = []
        for step in steps:
            # Unlike `getattr`, this runs none of the user's properties.
            found = [parts[step] for parts in map(introspection.children, found) if step in parts]
        return found
