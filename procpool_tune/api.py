"""Defines `run`, which has its arguments checked and hands them to the supervisor."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal

from .backends.ray.options import RayBackend
from .model.confirmation import Confirm
from .model.objective import MeanOfLast
from .options import checked_options, is_command
from .results import Hints, Results
from .schedulers.base import Scheduler
from .script_state.capture import script
from .search.base import Searcher
from .supervisor.sweep import run_sweep
from .views.callbacks import Callback

Seconds = float | timedelta


def run(
    fn: Callable[..., Any],
    space: Any,
    *,
    num_samples: int | None = 1,
    metric: str | Sequence[str] | None = None,
    mode: str | Sequence[str] = "min",
    search: str | Searcher = "random",
    points_to_evaluate: Sequence[Mapping[Any, Any]] | None = None,
    scheduler: str | Scheduler | None = None,
    stop: Any = None,
    timeout: Seconds | None = None,
    stall_timeout: Seconds | None = None,
    startup_timeout: Seconds | None = 300,
    time_budget: Seconds | None = None,
    memory_limit: float | str | None = None,
    max_workers: int | None = None,
    gpus_per_trial: float | Literal["auto"] | None = None,
    gpus: Sequence[int | str] | None = None,
    cpus_per_trial: float | None = None,
    max_trials_per_worker: float | None = None,
    warm_start: bool | Sequence[str] | None = None,
    max_retries: int = 0,
    checkpoints_per_trial: int = 1,
    checkpoint_budget: float | str | None = None,
    seed: int | None = None,
    path: str | os.PathLike[str] | None = None,
    resume: bool = False,
    callbacks: Sequence[Callback] | None = None,
    progress: bool = True,
    tensorboard: bool = False,
    backend: str | RayBackend = "local",
    rerun_script: bool = False,
    take_turns: bool = True,
    rank_by: Literal["last", "best"] | MeanOfLast = "last",
    constraints: Sequence[str] | None = None,
    where: Callable[[Any], bool] | None = None,
    learn_from: Sequence[str | os.PathLike[str] | Results | Hints] | None = None,
    rerun: Sequence[int | str] | None = None,
    confirm: Confirm | None = None,
    step_by: str | None = None,
) -> Results:
    """Run a sweep: call `fn` with many configs from `space`, and return the results.

    A config is one set of hyperparameters. A trial is the run of `fn` with one config. Each trial
    runs on the main thread of a worker, which is a separate process. So a trial that raises, hangs
    or crashes cannot stop the sweep. Its status records what went wrong.

    You can call `run` from a script with no `__main__` guard, from a notebook, from pytest or from
    a side thread. Most sweeps need only `num_samples`, `metric`, `mode`, `search`, `scheduler`,
    `timeout`, `path` and `resume`.

    Examples:
        ```python
        import procpool_tune as pt

        def train(config):
            for epoch in range(1, 11):
                pt.report(loss=(config["lr"] - 0.01) ** 2 + 1 / epoch)

        results = pt.run(
            train,
            {"lr": pt.loguniform(1e-4, 1e-1)},
            metric="loss",
            num_samples=10,
            search="auto",
            scheduler="auto",
            timeout=600,
        )
        print(results.best.config)
        ```

    Args:
        fn: The function to tune. It takes one argument, the config. It gives its metrics by calling
            `report`, or by returning or yielding a number or a dict. It may be a lambda or a
            closure, and it can use your script's variables (see docs/details/script-state.md). It
            may also log its metrics to W&B, TensorBoard or MLflow (see docs/details/loggers.md). To
            tune a whole program, pass a `command`.
        space: The configs to choose from. Write it as a config, in nested dicts and lists, and put
            a distribution such as `uniform` or `choice` wherever a value should vary. Other values
            are constants. The trial receives plain Python values. hyperopt's `hp.*` expressions
            work too.
        num_samples: How many configs to sample. If the space has `grid_search` entries, each sample
            runs once for every combination of their values. With `None`, the sweep goes on until
            `time_budget` is spent.
        metric: The name of the reported number to optimise, which is called the objective. Give a
            list of names for several objectives. Name a number inside a nested report as
            `"val.loss"` or `"val/loss"`. By default, the objective is the number that `fn` returns,
            which is stored as `"value"`. If `fn` returns none and reports only one name, that name
            is the objective.
        mode: `"min"` if a lower objective is better, and `"max"` if a higher one is. For several
            objectives, give a list with a mode for each.
        search: The searcher, which chooses the configs. We recommend `"auto"`, which learns from
            earlier trials. The default, `"random"`, does not learn. The other names are
            `"independent"`, `"gp"`, `"tpe"`, `"cmaes"`, `"nsga2"` and `"hyperopt"`. You can also
            pass a `Searcher`. See docs/guides/choose-a-search.md.
        points_to_evaluate: A list of configs to try first, such as the one that you use today. A
            config may leave out entries, and the searcher then fills them in. These configs count
            towards `num_samples`.
        scheduler: The scheduler, which stops poor trials early. We recommend `"auto"`. The other
            names are `"asha"` and `"median"`. You can also pass a `Scheduler`, such as
            `HyperBand()` or `PBT()`. By default, no trial is stopped for being poor.
        stop: A rule for when a trial has trained enough, or a list of rules. A dict such as
            `{"epoch": 20}` ends a trial when that metric is at or above the threshold. For an
            objective that is minimised, it must be at or below the threshold. A function of
            `(trial, metrics)` ends the trial by returning true. `Plateau` ends a trial that has
            stopped improving. `Target` and `NoProgress` end the whole sweep.
        timeout: The longest that `fn` may run, in seconds or as a `timedelta`. A trial that runs
            longer is killed, and its status is `timed_out`. The clock starts when `fn` does, and
            starts again for a retry. Time that the trial spends waiting for the sweep does not
            count. By default there is no limit.
        stall_timeout: The longest that a trial may go without reporting, in seconds or as a
            `timedelta`. It also limits the time to the first report. A trial that is silent for
            longer is killed. By default there is no limit.
        startup_timeout: The longest that a worker may take to start, including its imports, in
            seconds or as a `timedelta`. It also limits each call of a `per_worker` function.
        time_budget: The longest that this call of `run` may take, in seconds or as a `timedelta`.
            When the time is up, running trials become `interrupted`, and `run` returns. By default
            there is no limit.
        memory_limit: The most host memory that a trial and its child processes may use together.
            Give a number of bytes, or text such as `"8GB"` or `"8GiB"`. A trial that uses more is
            killed, and its status is `out_of_memory`. By default there is no limit.
        max_workers: How many trials run at once. By default, it is as many as fit on the GPUs.
            Without GPUs, it is as many as fit on the CPUs that this process may use. You may ask
            for more workers than there are CPUs.
        gpus_per_trial: How many GPUs each trial gets. By default it gets one, if the machine has
            any. A fraction shares a GPU, so 0.5 runs two trials on each. `"auto"` adds trials to
            each GPU for as long as that speeds up the sweep. 0 hides the GPUs from the trials. See
            docs/guides/use-gpus.md.
        gpus: Which GPUs to use, such as `[0, 2]`. Name them as `CUDA_VISIBLE_DEVICES` does, or by
            UUID. By default, the sweep uses all that are visible.
        cpus_per_trial: How many threads each worker's numerical libraries may use. The limit also
            applies to joblib, LightGBM and `torch.compile`. By default it is your
            `OMP_NUM_THREADS`, if that is set. Otherwise the workers evenly share the CPUs that this
            process may use, given its affinity and its cgroup's quota.
        max_trials_per_worker: How many trials one worker process runs before it is replaced. A
            large number, or `math.inf`, speeds up very short trials, but lets state in libraries
            pass from one trial to the next. By default, each trial gets a new process, with two
            exceptions. A worker is reused if a trial has called a `per_worker` function in it. It
            is also reused if your code imports only numpy and the standard library. Pass 1 to rule
            out both. See docs/details/processes.md.
        warm_start: Whether to start workers by forking a process that has already done your
            imports, which saves importing them for each trial. By default this is on for a
            function, and off for a `command`. `True` turns it on, and warns if it cannot be done.
            `False` turns it off. A list of module names turns it on, and imports those modules in
            advance too.
        max_retries: How many more times to try a trial that fails, crashes, times out or runs out
            of memory. A retry can continue from the trial's last checkpoint (see `get_checkpoint`).
        checkpoints_per_trial: How many of its latest checkpoints each trial keeps. It keeps its
            best checkpoint as well.
        checkpoint_budget: The most disk space that all the checkpoints may take together. Give a
            number of bytes, or text such as `"50GB"`. Over the budget, the worst trials'
            checkpoints are deleted first. Checkpoints that are in use are never deleted, and nor
            are those of the best trial so far. A trial that takes the lead later may have lost some
            by then. By default there is no limit.
        seed: A whole number that fixes the search and each trial's own seed. By default one is
            drawn, and you can read it from `results.seed`. With several workers, trials end in a
            varying order. A searcher that learns, or a scheduler such as ASHA, can then decide
            differently despite the same seed.
        path: The folder in which the sweep is stored. By default it is a new folder under
            `./sweeps`.
        resume: Whether to continue the sweep that is stored at `path`. If there is none, a new one
            starts. Finished trials are kept, and unfinished ones run again. Without `resume=True`,
            a `path` that already holds a sweep is an error.
        callbacks: A list of `Callback` objects, which are told as trials start, report and end.
        progress: Whether to show the sweep's progress while it runs.
        tensorboard: Whether to write the trials' metrics in the sweep's folder as files that
            TensorBoard reads. See docs/guides/watch-a-sweep.md.
        backend: Where the workers run. `"local"` is this machine. `"ray"` or a `RayBackend` is a
            Ray cluster. See docs/guides/several-machines.md.
        rerun_script: Whether the workers get your script's variables by running the script
            themselves. By default the variables are sent to them. Pass `True` if `fn` needs an
            object that cannot be sent to another process. See docs/details/script-state.md.
        take_turns: Whether to share this machine's GPUs with other sweeps by taking turns. With
            `False`, this sweep ignores the others.
        rank_by: Which of a trial's values of the objective it is ranked by. `"last"` is its last
            value, and `"best"` is its best. `MeanOfLast(n)` is the mean of its last `n` values,
            which suits a noisy objective. Both `"best"` and `MeanOfLast` need a single objective.
        constraints: Up to 16 bounds on reported metrics, such as `["latency <= 5"]`. A trial that
            breaks one, or that never reports its metric, cannot be the best. Searchers that learn
            steer away from such trials. See docs/guides/refine.md.
        where: A function that takes a config and returns whether to run it, such as
            `lambda c: c["width"] % c["heads"] == 0`. A rejected config costs no trial. It is drawn
            again, or left out if it is part of a grid.
        learn_from: A list of earlier sweeps to build on, as paths or `Results`. Their trials that
            fit the new space are copied into this sweep, and can be its best. Their other trials
            guide the searcher. Wrap a sweep in `Hints` to copy none of its trials.
        rerun: A list of finished trials to run again from the start, by id or by status, such as
            `[7, "failed"]`. It needs `resume=True`. It acts on every call that has it, so take it
            out afterwards.
        confirm: A `Confirm`, such as `Confirm(top=3, seeds=5)`. After the search, the best few
            trials are trained again with new seeds, to check that the winner was not just lucky.
        step_by: The name of a reported number that says how far a trial has trained, such as
            `"epoch"`. Schedulers and searchers then compare trials at equal values of it. It needs
            `metric`. By default, a trial's progress is the number of its reports that have the
            objective.

    Returns:
        The sweep's trials, as `Results`.

    Raises:
        ValueError: An argument has a bad value. This is raised before any process starts.
        TypeError: An argument has the wrong type. This too is raised before any process starts.
        ResourceError: The GPUs or CPUs that you asked for can never be had.
        SweepError: The sweep as a whole cannot go on. `help(SweepError)` lists the causes.
        KeyboardInterrupt: You pressed Ctrl-C. The sweep is saved first, and can be resumed.
        SystemExit: The process received SIGTERM. The sweep is saved first, and the exit code is
            143. On a side thread, `run` handles neither SIGTERM nor Ctrl-C.

    Warns:
        SweepWarning: Something looks wrong, but the sweep goes on.

    Note:
        Without `metric`, `stop` does not treat the only reported name as the objective at once. A
            trial must first report that name twice, or finish after reporting it. An integer that
            never improves, such as `epoch`, is not treated as the objective.
    """
    script.refuse_accidental_rerun()
    options = checked_options(**locals())
    if is_command(fn) and options.backend is None:
        from .programs.validate import require_program

        require_program(fn)
    script.on_run_called(fn, options.space.objects, rerun_script=options.rerun_script)
    return run_sweep(options)
