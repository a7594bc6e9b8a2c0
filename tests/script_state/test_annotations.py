"""Each file in typed/ defines `seen`, which must give the same in a trial as in the script.

A file's name begins with the first Python that can run it. `make test-pythons` runs the newer ones.
"""

import json
import sys
from pathlib import Path

import pytest
from support.processes import python, write_script

from procpool_tune.script_state.capture.bytecode import fingerprint

SCRIPTS = [
    path
    for path in sorted(Path(__file__).with_name("typed").glob("py3*.py"))
    if int(path.stem.partition("_")[0].removeprefix("py3")) <= sys.version_info.minor
]
SWEEP = """

import json as _json, warnings as _warnings
import procpool_tune as _pt

def _trial(config):
    return dict(value=0, seen="\\n".join(map(repr, seen())))

_warnings.simplefilter("error", _pt.SweepWarning)
_found = []
# The second sweep comes after a direct call, which has made Python cache what it evaluated.
for _ in range(2):
    _trials = _pt.run(_trial, {}, num_samples=2, metric="value", max_workers=1, gpus_per_trial=0,
                      max_trials_per_worker=2, progress=False)
    _found += [_t.error or _t.metrics["seen"] for _t in _trials]
    _direct = _trial({})["seen"]
print(_json.dumps([_direct, *_found]))
"""


@pytest.mark.parametrize("where", ["script", "module"])
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_trial_sees_the_types_that_a_direct_call_does(script, where):
    source = script.read_text()
    if where == "module":
        write_script(source, "typed.py")
        source = "from typed import seen"
    output = python(write_script(source + SWEEP)).stdout
    direct, *in_trials = json.loads(output.splitlines()[-1])
    assert len(in_trials) == 4
    for found in in_trials:
        assert found == direct


def test_a_fingerprint_ignores_the_line_of_a_class_inside_the_function():
    def at_line(line, width):
        names = {"__name__": "script"}
        exec("\n" * line + f"def train():\n    class Net:\n        width = {width}", names)
        return fingerprint(names["train"])

    assert at_line(0, 2) == at_line(5, 2) == at_line(900, 2) != at_line(0, 3)
