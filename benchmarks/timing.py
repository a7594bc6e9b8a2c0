"""Times one of the scripts in runners/, as a whole process."""

import compileall
import json
import re
import subprocess
import sys
import time

from .common import ROOT, scratch
from .loopback import confined

# An installed package has its bytecode, as every peer here does.
compileall.compile_dir(ROOT / "procpool_tune", quiet=2)


def seconds(runner, trials, work="trivial", *, after_init=False, **options):
    script = ROOT / "benchmarks" / "runners" / f"{runner}.py"
    with scratch(), confined([sys.executable, script, trials, work, json.dumps(options)]) as call:
        if runner != "with_ray":
            call["args"] = call["args"][-5:]
        began = time.perf_counter()
        done = subprocess.run(**call, capture_output=True, text=True)
        elapsed = time.perf_counter() - began
    if done.returncode:
        sys.exit(f"{runner} failed:\n{done.stderr}")
    return float(re.search(r"after ray.init: (.*)", done.stdout)[1]) if after_init else elapsed
