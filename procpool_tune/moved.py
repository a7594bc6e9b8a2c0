"""Keeps the old paths of modules, classes and functions working, so that old pickles load.

A pickle names each class and function by its module's path. Users keep pickles of spaces and of
results, and `Tuner.restore` reads one from the sweep's folder, so a move or a rename would break
files that we cannot rewrite. They load them with plain `pickle.load`, which imports the old module
and asks it for the old name. The import system must therefore do the translation.

Importing the package installs a finder that calls `find_spec` below. If an old module no longer
exists, an empty one takes its place. Whether it exists or not, it gains a `__getattr__`, which
looks up the names that it lacks in `MOVED`. Modules that `MOVED` does not mention are not touched.

This has two limits. A name that a module still has is never translated, so do not give an old name
to a different class in the same module. Attributes are not translated either: a class whose
attributes change needs a `__setstate__`. tests/project/test_released_pickles.py checks both.
"""

# The finder imports this module while it holds the import lock. To wait there for a module that
# another thread is importing could deadlock, so import only what the package's __init__ has.
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

MOVED = {
    # These are paths of f47d4ea.
    "model.dimensions": "space.dimensions",
    "model.distributions": "space.distributions",
    "model.messages:Observation": "model.objective:Observation",
    "model.space": "space.space",
    "model.state:Checkpoint": "model.trial_state:Checkpoint",
    "model.state:TrialState": "model.trial_state:TrialState",
    "schedulers.rungs:Rung": "moved:Discarded",
    "worker.context": "slot.worker.context",
    # These are paths of e6158ba.
    "commands.arguments": "programs.command",
    "commands.checks": "programs.validate",
    "commands.command": "programs.command",
    "commands.scripts": "programs.script_imports",
    "commands.sweep_file.bands": "programs.sweep_file.early_terminate",
    "commands.sweep_file.bands:Bands": "programs.sweep_file.early_terminate:WandbHyperband",
    "commands.sweep_file.invocation": "programs.sweep_file.to_command",
    "commands.sweep_file.loading": "programs.sweep_file.to_options",
    "commands.sweep_file.macros": "programs.sweep_file.macros",
    "programs.command": "model.command_line",
    "programs.sweep_file.macros": "model.macros",
    "programs.sweep_file.macros:wandb_variables": "programs.sweep_file.wandb_config",
    "commands.sweep_file.parameters": "programs.sweep_file.parameters",
    "commands.sweep_file.reading": "programs.sweep_file.yaml_reader",
    "integrations.ray_tune.classes": "integrations.ray_tune.trainables",
    "integrations.ray_tune.classes:Stepper": "integrations.ray_tune.trainables:ClassRunner",
    "integrations.ray_tune.luggage": "integrations.ray_tune.object_metrics",
    "integrations.ray_tune.modules:Alias": "integrations.ray_tune.modules:RayModule",
    "integrations.ray_tune.refusals": "integrations.ray_tune.unsupported",
    "integrations.ray_tune.refusals:_Refusing": "integrations.ray_tune.unsupported:_Unsupported",
    "integrations.ray_tune.trainables:Wrapped": "integrations.ray_tune.trainables:WrappedTrainable",
    "integrations.sklearn_spaces:_at": "integrations.sklearn:_quantile",
    "model.causes": "model.stats",
    "model.causes:Failures": "model.stats:FailureGroup",
    "model.constraints": "model.objective",
    "model.front": "model.pareto",
    "model.front:Front": "model.pareto:ParetoFront",
    "model.front:_Box": "model.pareto:_KdTree",
    "model.observation": "model.objective",
    "model.orders": "model.actions",
    "model.records:Again": "model.records:RetryReason",
    "model.records:Change": "model.records:WorkerChange",
    "model.records:Ending": "model.records:StopReason",
    "model.records:Halt": "model.records:StopDecision",
    "model.records:Lesson": "model.records:PriorObservation",
    "model.records:OfCheckpoint": "model.records:CheckpointRecord",
    "model.records:OfTheLoop": "model.records:ControlRecord",
    "model.records:Session": "model.records:RunStarted",
    "model.records:Setting": "model.records:Override",
    "model.records:Verdict": "model.causes:Cause",
    "model.records:Waits": "model.records:WaitingRecord",
    "model.records:Warned": "model.records:WarningRecord",
    "model.requests": "model.events",
    "model.rerunning": "model.state",
    "model.specimens": "model.stats",
    "model.specimens:Specimen": "model.stats:SampledTrial",
    "model.specimens:Specimens": "model.stats:TrialSample",
    "model.state:Shelf": "model.state:TrialTable",
    "model.tallies": "model.stats",
    "model.tallies:Rival": "model.stats:BestIntermediate",
    "model.tallies:Tallies": "model.stats:SweepStats",
    "replaying": "results",
    "schedulers.asha": "schedulers.successive_halving",
    "schedulers.hyperband": "schedulers.successive_halving",
    "schedulers.mutations": "schedulers.pbt",
    "schedulers.only_name": "schedulers.stop_rules",
    "schedulers.only_name:OnlyName": "schedulers.stop_rules:InferredObjective",
    "schedulers.rungs:Progress": "moved:Discarded",
    "schedulers.standings": "schedulers.rungs",
    "search.auto": "search.registry",
    "search.axes": "search.optuna_api",
    "search.base:Repeatable": "search.base:ReplayableSearcher",
    "search.consultant": "search.proposer",
    "search.consultant:Consultant": "search.proposer:DedupingSearcher",
    "search.gp.climbing": "search.gp.acquisition",
    "search.gp.climbing:Climber": "search.gp.acquisition:AcquisitionOptimizer",
    "search.gp.cube": "search.gp.encoding",
    "search.gp.cube:Cube": "search.gp.encoding:SpaceEncoder",
    "search.gp.endings": "search.gp.extrapolation",
    "search.gp.endings:Endings": "search.gp.extrapolation:FinalLosses",
    "search.gp.merit": "search.gp.acquisition",
    "search.gp.process": "search.gp.gaussian_process",
    "search.gp.process:Process": "search.gp.gaussian_process:GaussianProcess",
    "search.hyperopt_at_scale": "search.hyperopt",
    "search.hyperopt_at_scale:Columns": "search.hyperopt:_ArrayTpe",
    "search.hyperopt_tpe": "search.hyperopt",
    "search.optuna_adapter": "search.optuna_api",
    "search.progress": "search.base",
    "search.progress:Progress": "search.base:IntermediateResults",
    "search.randomness": "search.plan",
    "search.ranking": "search.base",
    "search.studies": "search.optuna_api",
    "slot.worker.caching": "worker.per_worker",
    "slot.worker.context": "worker.trial_api",
    "slot.worker.context:Session": "worker.trial_api:TrialApi",
    "space.alignment": "space.describe",
    "space.fitting": "space.mapping",
    "space.fitting:Fit": "space.mapping:MappedConfig",
    "space.generators": "space.seeded_call",
    "space.nodes": "space.space",
    "space.points": "space.mapping",
    "space.undrawn": "space.describe",
    "sweep.outbox": "core.outbox",
}
"""Maps an old path to a newer one, both relative to the package.

A line is `"old.module": "new.module"` or `"old.module:OldName": "new.module:NewName"`, and the
second kind wins. A newer path may be in the table too, so a second move only adds a line.
"""


class Discarded:
    """Replaces a deleted class whose pickled instances are never used after loading.

    For example, a scheduler that has run holds working state, which its next `setup` replaces.
    """

    def __new__(cls, *arguments: Any) -> "Discarded":
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        pass


def with_new_names(state: dict[str, Any], **renamed: str) -> dict[str, Any]:
    """For a `__setstate__`: gives the attributes of an old pickle the names that they have now."""
    return {renamed.get(name, name): value for name, value in state.items()}


def find_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """Returns the spec of a module that `MOVED` has as an old path, or as a parent of one."""
    old = name.partition(".")[2]
    if not any(f"{module}.".startswith(f"{old}.") for module in _old_modules()):
        return None
    spec = PathFinder.find_spec(name, path)
    # A deleted package may leave a folder of bytecode, which is found as a package with no origin.
    if spec is None or spec.origin is None:
        return ModuleSpec(name, _Loader(old, None), is_package=True)  # type: ignore[arg-type]
    spec.loader = _Loader(old, spec.loader)  # type: ignore[assignment]
    return spec


def _old_modules() -> list[str]:
    return [old.partition(":")[0] for old in MOVED]


class _Loader:
    """Loads the module that is now at an old path, if there is one, and adds the old names."""

    def __init__(self, old: str, real_loader: Any) -> None:
        self._old = old
        self._real_loader = real_loader

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self._real_loader is not None:
            # Tracebacks and `inspect` ask the module's loader for its source.
            assert module.__spec__ is not None
            module.__spec__.loader = module.__loader__ = self._real_loader
            self._real_loader.exec_module(module)
        self._own_getattr = vars(module).get("__getattr__")
        vars(module)["__getattr__"] = self._look_up

    def _look_up(self, name: str) -> Any:
        if name == "__path__" and any(old.startswith(f"{self._old}.") for old in _old_modules()):
            # A package has become a plain module, and Python imports children only from packages.
            return []
        if (new := MOVED.get(f"{self._old}:{name}", MOVED.get(self._old))) and name[:2] != "__":
            module, _, new_name = new.partition(":")
            found = getattr(import_module(f".{module}", __package__), new_name or name, None)
            # Pickles name no constants. A test that patches one at its old path should fail.
            if callable(found):
                return found
        if self._own_getattr is not None:
            return self._own_getattr(name)
        raise AttributeError(f"module '{__package__}.{self._old}' has no attribute {name!r}")
