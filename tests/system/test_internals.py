"""Each of these fails when the private name that it is about goes, or changes its meaning."""

import _thread
import abc
import ast
import enum
import json
import math
import queue
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.processes import ROOT, python
from support.waiting import wait_until

from procpool_tune.system import internals

IMPORT = "from procpool_tune.system import internals"
DOCUMENTED = {"_current_frames", "_exit", "_replace", "_asdict", "_fields", "_make", "_value_"}
DOCUMENTED |= {"_fields_"}


def test_no_other_file_uses_a_private_attribute_of_another_project():
    paths = [p for p in (ROOT / "procpool_tune").rglob("*.py") if p.name != "internals.py"]
    # The hooks run in programs that lack our package, and have their own tests on real libraries.
    paths = [path for path in paths if path.parent.name != "procpool_tune_hooks"]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    ours = {node.attr for node in attributes if ast.unparse(node.value) == "self"}
    ours |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    used = {node.attr for node in attributes if node.attr[0] == "_" and node.attr[:2] != "__"}
    assert used - ours - DOCUMENTED == set()


def test_raw_signal_agrees_with_the_signal_module():
    assert internals.raw_signal.getsignal(signal.SIGUSR2) == signal.getsignal(signal.SIGUSR2)
    mask = internals.raw_signal.pthread_sigmask(internals.raw_signal.SIG_BLOCK, ())
    assert mask == signal.pthread_sigmask(signal.SIG_BLOCK, ())


def test_the_raw_environment_follows_later_changes(monkeypatch):
    live = internals.raw_environment()
    monkeypatch.setenv("SET_LATER", "1")
    assert live[b"SET_LATER"] == b"1"


def test_to_json_gives_what_json_dumps_does_without_spaces():
    value = {"é": [math.nan, None, (1, 2.5)], "b": "\n"}
    assert internals.to_json(value).decode() == json.dumps(value, separators=(",", ":"))


def test_a_warning_is_shown_again_once_the_filters_have_changed():
    with warnings.catch_warnings(record=True, action="default") as seen:
        for round_ in range(3):
            warnings.warn("again", stacklevel=1)
            if round_ == 1:
                internals.warning_filters_changed()
    assert len(seen) == 2


def test_exit_handlers_can_be_run_before_a_hard_exit():
    source = "atexit.register(print, 'ran', flush=True); internals.run_exit_handlers(); os._exit(0)"
    assert python("-c", f"{IMPORT}; import atexit, os; {source}").stdout == "ran\n"


def test_a_finalizer_that_is_due_at_exit_can_be_found_and_detached():
    source = f"{IMPORT}; import weakref; weakref.finalize(internals, print, 'ran')"
    assert python("-c", source).stdout == "ran\n"
    assert not python("-c", f"{source}; internals.finalizers_due_at_exit()[-1].detach()").stdout


def test_numpy_takes_its_seeds_from_the_entropy_source(monkeypatch):
    import random

    import numpy

    monkeypatch.setattr(random, internals.ENTROPY_SOURCE, lambda size: (7).to_bytes(size))
    assert numpy.random.SeedSequence().entropy == 7


def test_the_interpreter_flags_are_those_it_was_started_with():
    assert "'-O'" in python("-O", "-c", f"{IMPORT}; print(internals.interpreter_flags())").stdout


def test_an_abstract_class_gives_its_registered_subclasses_and_has_its_cache():
    kind = abc.ABCMeta("Kind", (), {})
    kind.register(int)
    assert internals.virtual_subclasses(kind) == [int] and internals.ABC_STATE in vars(kind)


def test_an_enum_gives_the_type_of_its_values():
    assert [internals.enum_member_type(kind) for kind in (enum.IntEnum, enum.Enum)] == [int, object]


@pytest.mark.needs_extras
def test_torch_gives_the_gradient_hooks_of_a_tensor():
    import torch

    tensor = torch.ones(1, requires_grad=True)
    tensor.register_hook(abs_ := lambda gradient: gradient.abs())
    assert internals.gradient_hooks(tensor) == [abs_]


@pytest.mark.needs_extras
def test_torch_counts_a_default_device_as_a_mode():
    import torch

    with torch.device("cpu"):
        assert internals.torch_mode_counter(torch)() == 1


@pytest.mark.needs_extras
def test_torch_precision_can_be_read_and_set():
    import torch

    get, set_ = internals.torch_precision_accessors(torch)
    before = get("generic", "all")
    set_("generic", "all", "tf32")
    seen = torch.backends.fp32_precision
    set_("generic", "all", before)
    assert seen == "tf32"


def test_a_thread_that_threading_did_not_start_is_recognised():
    seen = queue.SimpleQueue()
    _thread.start_new_thread(lambda: seen.put(threading.current_thread()), ())
    assert internals.is_stand_in_for_native_thread(seen.get())
    assert not internals.is_stand_in_for_native_thread(threading.current_thread())


def test_an_idle_pool_thread_waits_in_the_expected_function():
    with ThreadPoolExecutor(1) as pool:
        ident = pool.submit(threading.get_ident).result()
        wait_until(lambda: sys._current_frames()[ident].f_code.co_name == internals.IDLE_IN_POOL)


def test_a_module_that_is_run_as_main_leaves_its_globals_there():
    Path("app.py").write_text("answer = 42")
    source = f"{IMPORT}; internals.run_module_as_main('app'); print(answer)"
    assert python("-c", source).stdout == "42\n"


def test_join_threads_waits_for_a_running_thread():
    start = "import threading; threading.Timer(0.05, print, ['ran']).start()"
    source = f"{IMPORT}; {start}; internals.join_threads(); print('joined')"
    assert python("-c", source).stdout == "ran\njoined\n"
