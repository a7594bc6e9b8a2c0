"""The docstrings are the reference, so each public name's must be complete and on a page."""

import importlib
import inspect
import re
import textwrap
from pathlib import Path

import pytest
from support.processes import ROOT, python

import procpool_tune as pt
from procpool_tune.space.space import Space

INTEGRATIONS = ["keras", "lightgbm", "lightning", "optuna", "sklearn", "transformers", "xgboost"]
NEED_AN_EXTRA = {"OptunaSearcher", "Results"}
"""The examples of these names import Optuna or pandas."""
PAGES = [page.read_text() for page in (ROOT / "docs/reference").glob("*.md")]


def section(documented, title):
    found = re.search(rf"^{title}:\n((?: {{4}}.*\n|\n)+)", f"{docstring(documented)}\n", re.M)
    return textwrap.dedent(found[1]) if found else ""


def docstring(documented):
    # A class must have its own, and a method may inherit that of the method which it overrides.
    own = documented.__doc__ if inspect.isclass(documented) else inspect.getdoc(documented)
    return inspect.cleandoc(own or "")


def members(documented):
    """A class's public methods and properties, apart from the hooks that a framework calls."""
    if not inspect.isclass(documented):
        return []
    is_integration = ".integrations." in documented.__module__
    return [
        getattr(documented, name)
        for name, member in vars(documented).items()
        if not name.startswith("_") and (inspect.isfunction(member) or type(member) is property)
        if member.__doc__ or not is_integration
    ]


def inputs(documented):
    """The names that a docstring must describe: arguments, a tuple's fields, an enum's members."""
    if documented in (pt.Results, pt.Trial) or type(documented) is property:
        # Users do not construct these two.
        return set()
    if names := getattr(documented, "__members__", None) or getattr(documented, "_fields", None):
        return set(names)
    function = documented.__init__ if inspect.isclass(documented) else documented
    if not inspect.isfunction(function):
        return set()
    return set(inspect.signature(function).parameters) - {"self"}


def described(documented, title):
    return set(re.findall(r"^\**(\w+)(?: \(.*?\))?: \S", section(documented, title), re.M))


def example(documented):
    """The code of a name's example, and then that of its members' examples, which continue it."""
    text = "".join(section(each, "Examples") for each in [documented, *members(documented)])
    return "".join(re.findall(r"^```python\n(.*?)^```$", text, re.M | re.S))


def check_entry(module, name):
    documented = getattr(module, name)
    pages = [page for page in PAGES if f"\n::: {module.__name__}.{name}\n" in page]
    assert len(pages) == 1, f"{name} must be on one page of docs/reference"
    assert f"`{name}`" in pages[0], f"a reader of plain Markdown is not told of {name}"
    assert section(documented, "Examples") and example(documented), f"{name} has no example"
    compile(example(documented), name, "exec")
    for each in [documented, *members(documented)]:
        assert docstring(each), each
        arguments = described(each, "Args")
        assert arguments <= inputs(each) <= arguments | described(each, "Attributes"), each


def run_example(documented):
    Path("example.py").write_text(f"import procpool_tune as pt\n{example(documented)}")
    done = python("example.py")
    # A sweep goes on when its trials fail, so a mistake in a trial's code would not show above.
    assert "first to fail" not in done.stderr, done.stderr


def starts_a_sweep(name):
    return "pt.run(" in example(getattr(pt, name))


def sweep_case(name):
    marks = [pytest.mark.needs_extras] if name in NEED_AN_EXTRA else []
    return pytest.param(name, marks=marks if name == "run" else [*marks, pytest.mark.slow])


@pytest.mark.parametrize("name", pt.__all__)
def test_a_public_name_has_a_complete_entry(name):
    check_entry(pt, name)


@pytest.mark.parametrize("name", [name for name in pt.__all__ if not starts_a_sweep(name)])
def test_an_example_with_no_sweep_runs(name, recwarn):
    # `recwarn` puts back the warning filters, which an example may change.
    variables = {"pt": pt}
    exec(example(getattr(pt, name)), variables)
    if "space" in variables:
        # A distribution's arguments are not checked until the space is.
        Space.of(variables["space"])


@pytest.mark.parametrize("name", [sweep_case(name) for name in pt.__all__ if starts_a_sweep(name)])
def test_an_example_with_a_sweep_runs(name):
    run_example(getattr(pt, name))


@pytest.mark.slow
@pytest.mark.needs_extras
def test_the_integrations_have_complete_entries():
    # A new process keeps the integrations' frameworks out of the other tests.
    python(__file__)


def check_the_integrations():
    for integration in INTEGRATIONS:
        module = importlib.import_module(f"procpool_tune.integrations.{integration}")
        for name in module.__all__:
            check_entry(module, name)
            exec(example(getattr(module, name)), {"pt": pt})


if __name__ == "__main__":
    check_the_integrations()
