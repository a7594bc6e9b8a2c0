"""What every benchmark prints, and where it runs."""

import contextlib
import importlib.metadata
import json
import platform
import re
import tempfile
from pathlib import Path

from procpool_tune.system import resources

ROOT = Path(__file__).parents[1]
QUIET = {"progress": False, "gpus_per_trial": 0}


def print_setting(*packages):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = "".join(f", {name} {importlib.metadata.version(name)}" for name in packages)
    machine = f"{resources.allowance()[0]} CPUs ({model[1] if model else platform.machine()})"
    print(f"{machine}, Python {platform.python_version()}{versions}\n", flush=True)


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in row) + " |")
    print(flush=True)


@contextlib.contextmanager
def scratch():
    """Work in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        yield Path(folder)


def journal(folder, event):
    with open(Path(folder, "journal.jsonl")) as file:
        whole = (json.loads(line) for line in file if line.endswith("\n"))
        return [record for record in whole if record["event"] == event]


def percentile(values, share):
    return sorted(values)[min(int(share * len(values)), len(values) - 1)]


def pyplot():
    import matplotlib

    matplotlib.use("agg")
    return importlib.import_module("matplotlib.pyplot")


def plot_path(name, is_full_size=True):
    """A smaller run's plot goes to the current folder, so that it never replaces the docs' own."""
    return (ROOT / "docs" / "images" if is_full_size else Path()) / f"{name}.png"


def has_defaults(parser, given, *names):
    return all(getattr(given, name) == parser.get_default(name) for name in names)
