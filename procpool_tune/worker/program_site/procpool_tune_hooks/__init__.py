"""Hooks into a trial's own libraries, to hear its loggers and to give its parser exact values.

A program that was not written for us tells its metrics to a logger, and reads its parameters with
some parser. Guessing at either from outside goes wrong. So we ask the libraries themselves, from
inside the process, and leave the program's files as they are.

No library is imported for this. `install` only arranges for a library to be patched once the
program has imported it, and the code that patches it is not loaded before then.
"""

from __future__ import annotations

import importlib
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

ADDRESS_VARIABLE = "PROCPOOL_TUNE_HOOKS"
"""The abstract Unix socket on which a program's worker listens to these hooks."""
ARGUMENTS_VARIABLE = "PROCPOOL_TUNE_ARGUMENTS"
"""The values behind a program's arguments, as JSON."""
TRACE_VARIABLE = "PROCPOOL_TUNE_TRACE"
"""Set by `procpool-tune check`, to a file for notes on what the trial is seen to do."""
WANDB_CONFIG_VARIABLE = "WANDB_SWEEP_PARAM_PATH"
"""The file from which W&B's client fills `wandb.config` in a sweep."""
WANDB_ID_VARIABLE, WANDB_SWEEP_ID = "WANDB_SWEEP_ID", "procpool_tune"

LOGGERS = {
    "wandb": "wandb_client.patch",
    "torch.utils.tensorboard.writer": "loggers.patch_tensorboard",
    "tensorboardX.writer": "loggers.patch_tensorboard",
    "mlflow.tracking.client": "loggers.patch_mlflow",
}
"""For each library's module, the function in this package that patches it."""
PARSERS = {
    "argparse": "parsers.patch_argparse",
    "absl.flags._flagvalues": "parsers.patch_absl",
    "fire.core": "parsers.patch_fire",
    "tyro._cli": "parsers.patch_tyro",
    "hydra._internal.hydra": "hydra_overrides.patch",
}


class _PatchAfterImport:
    """An import finder that finds nothing itself, and patches some modules once they have run."""

    def __init__(self) -> None:
        self.waiting: dict[str, str] = {}
        self.patched: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        # A data folder named wandb is a namespace package, which has no origin.
        if spec is not None and spec.origin is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                if name == "wandb":
                    # Some versions of the client begin to report errors as they are imported.
                    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
                execute(module)
                self.patch(module)

            loader.exec_module = execute_and_patch
        return spec

    def patch(self, module: ModuleType) -> None:
        if module.__name__ not in self.waiting:
            return
        self.patched.add(module.__name__)
        file, function = self.waiting.pop(module.__name__).split(".")
        try:
            getattr(importlib.import_module(f"{__name__}.{file}"), function)(module)
        except Exception as error:
            # The program must run all the same, with whatever version of the library it has.
            print(f"procpool_tune cannot hook into {module.__name__}: {error}", file=sys.stderr)


_finder = _PatchAfterImport()


def install(hooks: dict[str, str]) -> None:
    """Patch these modules: at once if they have been imported, and otherwise when they are."""
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    for name in hooks.keys() - _finder.patched:
        _finder.waiting[name] = hooks[name]
        if hasattr(sys.modules.get(name), "__file__") and sys.modules[name].__file__:
            _finder.patch(sys.modules[name])


def install_in_program() -> None:
    """Install every hook, if this process belongs to a program that runs as a trial."""
    if ADDRESS_VARIABLE in os.environ:
        # Scripts test this variable to learn that they are in a sweep. It is set here, and not by
        # the worker, since only a process that has the hooks can hide it from W&B's client.
        if WANDB_CONFIG_VARIABLE in os.environ:
            os.environ.setdefault(WANDB_ID_VARIABLE, WANDB_SWEEP_ID)
        install({**LOGGERS, **PARSERS})
