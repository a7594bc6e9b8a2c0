"""Runs a command that starts Ray, so that it talks to this machine's loopback and nothing else.

    python -m benchmarks.loopback COMMAND [ARGUMENT...]

By default a Ray head asks cloud metadata addresses which cloud it is on. The settings here switch
that off, and a network namespace enforces it wherever one can be made.
"""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@functools.cache
def _namespace():
    for user in ([], ["--map-root-user"]) if shutil.which("unshare") else ():
        prefix = ["unshare", *user, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0:
            return prefix
    print("No network namespace can be made, so only settings confine Ray.", file=sys.stderr)
    return []


@contextlib.contextmanager
def confined(command):
    """Gives `args` and `env` for `subprocess`."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        env = {**os.environ, **SETTINGS, "HOME": home, "RAY_TMPDIR": home}
        env.pop("RAY_ADDRESS", None)
        yield {"args": [*_namespace(), *map(str, command)], "env": env}


if __name__ == "__main__":
    with confined(sys.argv[1:]) as options:
        sys.exit(subprocess.call(**options))
