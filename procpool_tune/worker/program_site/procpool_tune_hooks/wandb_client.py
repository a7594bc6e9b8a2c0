"""Makes the real W&B client work in a trial as it does under W&B's own agent, with no service.

- What the trial logs, or puts in its summary, is heard.
- A user who has no account and has chosen no mode gets an offline run, in the trial's folder.
- In a sweep that is described in W&B's format, its values win over the script's defaults in every
  mode, and the script can tell that it is in a sweep.

The client itself must not learn the sweep's id, which names nothing on W&B's servers. It would
discard the script's project, and attach the run to a sweep that does not exist.
"""

from __future__ import annotations

import inspect
import json
import netrc
import os
import sys
from urllib.parse import urlsplit

from . import WANDB_CONFIG_VARIABLE, WANDB_ID_VARIABLE, WANDB_SWEEP_ID, link
from .loggers import in_a_logger, is_in_a_logger, listen

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .loggers import Batches

_SENDS_NOTHING = ("offline", "dryrun", "disabled")
_PUBLIC_HOST = "api.wandb.ai"

local_agent: Any = None
"""Under `procpool-tune from-wandb`, this runs the script's sweeps."""


def patch(wandb: Any) -> None:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    client = _Client(wandb)
    # A function's trial may reach these by the modules that define them, since pickles do.
    for name in ("init", "login", "setup", "sweep", "agent"):
        home = sys.modules[getattr(wandb, name).__module__]
        link.wrap(home, name, getattr(client, name))
        setattr(wandb, name, getattr(home, name))
    run = wandb.sdk.wandb_run.Run
    listen(run, "log", "wandb", lambda _, *arguments, **named: _logged(*arguments, **named))
    listen(wandb.sdk.wandb_summary.Summary, "update", "wandb", _updated, "summary")
    own_id = run.sweep_id.fget
    run.sweep_id = property(lambda self: WANDB_SWEEP_ID if _is_in_a_sweep() else own_id(self))
    if link.is_traced():
        _trace_reads(wandb.sdk.wandb_config.Config)


class _Client:
    """The wrappers of the client's functions. Each takes the original, and then its arguments."""

    def __init__(self, wandb: Any) -> None:
        self._wandb = wandb
        self._setup = wandb.setup
        self._users_mode = os.environ.get("WANDB_MODE")
        """The mode that was chosen before the import. Some scripts delete the variable later."""
        self._hears_disabled_summaries = False

    def setup(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        """Make a call in which the client may read its settings, with our sweep's id hidden."""
        is_ours = os.environ.get(WANDB_ID_VARIABLE) == WANDB_SWEEP_ID
        if is_ours:
            del os.environ[WANDB_ID_VARIABLE]
        try:
            return original(*arguments, **named)
        finally:
            if is_ours:
                os.environ[WANDB_ID_VARIABLE] = WANDB_SWEEP_ID

    def login(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        has_key = inspect.signature(original).bind(*arguments, **named).arguments.get("key")
        if not has_key and self._mode_for(None, None) in _SENDS_NOTHING:
            return True
        return self.setup(original, *arguments, **named)

    def init(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        given = inspect.signature(original).bind(*arguments, **named).arguments
        settings = given.get("settings")
        settings = settings if isinstance(settings, dict) else _as_dict(settings)
        mode = self._mode_for(given.get("mode") or settings.get("mode"), settings.get("api_key"))
        if mode in _SENDS_NOTHING:
            given["mode"] = mode
            has_folder = str(given.get("dir") or ".") != "." or settings.get("root_dir")
            if mode != "disabled" and not (has_folder or "WANDB_DIR" in os.environ):
                given["dir"] = link.ask("directory")
        # Older clients refuse to start a disabled run whose defaults differ from the sweep's.
        defaults = given.pop("config", None) if mode == "disabled" and _is_in_a_sweep() else None
        with in_a_logger():
            run = self.setup(original, **given)
            if mode == "disabled":
                self._complete_disabled_run(run, defaults)
        return run

    def _mode_for(self, asked: str | None, key: str | None) -> str:
        """Return the mode to run in, which is offline wherever going online could only fail."""
        if asked in _SENDS_NOTHING:
            return asked
        settings = self.setup(self._setup).settings
        if settings.sweep_id == WANDB_SWEEP_ID:
            # Something has read the settings before any function that we wrap was called.
            settings.sweep_id = None
        if not asked and settings.mode in _SENDS_NOTHING:
            return str(settings.mode)
        is_chosen = self._users_mode not in (None, "", *_SENDS_NOTHING)
        return "online" if is_chosen or key or _is_logged_in(settings) else "offline"

    def _complete_disabled_run(self, run: Any, defaults: object) -> None:
        """A disabled run has a `log` and a summary of its own, and locks nothing in its config."""
        is_global = self._wandb.run is run
        listen(run, "log", "wandb", _logged)
        if is_global:
            self._wandb.log = run.log
        if not self._hears_disabled_summaries:
            self._hears_disabled_summaries, summary = True, type(run.summary)
            listen(summary, "update", "wandb", _updated, "summary")
            for name in ("__setitem__", "__setattr__"):
                listen(
                    summary, name, "wandb", lambda _, key, item: [({key: item}, None)], "summary"
                )
        if _is_in_a_sweep():
            with open(os.environ[WANDB_CONFIG_VARIABLE], encoding="utf-8") as file:
                swept = {name: entry["value"] for name, entry in json.load(file).items()}
            run.config.update(defaults or {}, allow_val_change=True)
            run.config.merge_locked(swept, user="sweep", _allow_val_change=True)

    def sweep(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        if _is_in_a_sweep():
            return WANDB_SWEEP_ID
        return (local_agent.sweep if local_agent else original)(*arguments, **named)

    def agent(self, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
        """Run the one trial that this process is for, in a script that starts an agent itself."""
        if not _is_in_a_sweep():
            return (local_agent.agent if local_agent else original)(*arguments, **named)
        function = inspect.signature(original).bind(*arguments, **named).arguments.get("function")
        if function is None:
            sys.exit("this script only starts an agent; as `program`, name the script that trains")
        function()
        self._wandb.finish()
        # What follows the agent is meant for after the whole sweep.
        sys.exit(0)


def _is_in_a_sweep() -> bool:
    return os.environ.get(WANDB_ID_VARIABLE, WANDB_SWEEP_ID) == WANDB_SWEEP_ID and (
        WANDB_CONFIG_VARIABLE in os.environ
    )


def _as_dict(settings: object) -> dict[str, Any]:
    """Return the fields that matter here. A mode of "online" is only the class's default."""
    found = {name: getattr(settings, name, None) for name in ("mode", "api_key")}
    return {name: value for name, value in found.items() if value != "online"}


def _is_logged_in(settings: Any) -> bool:
    """Return whether there is a key in any of the places where the client looks for one."""
    if settings.api_key or getattr(settings, "identity_token_file", None):
        return True
    try:
        hosts = netrc.netrc(os.path.expanduser(os.environ.get("NETRC", "~/.netrc"))).hosts
    except (OSError, netrc.NetrcParseError):
        return False
    return urlsplit(settings.base_url).netloc in hosts or _PUBLIC_HOST in hosts


def _logged(data: object, step: object = None, *_: object, **__: object) -> Batches:
    return [(data, step)]


def _updated(_: object, d: Any = (), **named: object) -> Batches:
    return [(dict(d, **named), None)]


def _trace_reads(config: type) -> None:
    """Note which entries the program reads from `wandb.config`. Attributes go by `__getitem__`."""

    def read(original: Callable[..., object], self: Any, *arguments: Any) -> object:
        if not is_in_a_logger():
            for name in arguments[:1] or self.keys():
                link.note("parameter", str(name), "read from wandb.config")
        return original(self, *arguments)

    for name in ("__getitem__", "get", "items", "_as_dict"):
        link.wrap(config, name, read)
