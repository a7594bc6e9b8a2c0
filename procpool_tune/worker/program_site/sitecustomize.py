"""Python imports this file as it starts, when this folder is on its PYTHONPATH."""

import importlib
import os
import sys


def _start() -> None:
    """Keep the program to its slot's GPUs, install the hooks, and take this folder off its path."""
    importlib.import_module("procpool_tune_gpu_mask").keep_to_slot()
    if "PROCPOOL_TUNE_HOOKS" in os.environ:
        importlib.import_module("procpool_tune_hooks").install_in_program()
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    # The environment may have a sitecustomize of its own, which this one has hidden.
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        sys.modules[__name__] = ours
        if error.name != __name__:
            raise


if __name__ == "sitecustomize":
    _start()
