"""The simulated GPUs behave as their comments say, since the product's tests rely on that."""

import subprocess
import sys
import textwrap

import pytest

from ..processes import python, run_script
from . import Machine
from .building import compile_library

pytestmark = pytest.mark.needs_extras

PRELUDE = """
import ctypes, os, uuid, pynvml
from support import simulated_cuda
from support.simulated_cuda.without_torch import *

MB = 2**20
machine = simulated_cuda.current_machine()
pynvml.nvmlInit()
gpu = pynvml.nvmlDeviceGetHandleByIndex

def code_of(function, *arguments):
    try:
        function(*arguments)
    except DriverError as error:
        return error.code

def code_in_a_fork(function, *arguments):
    if (pid := os.fork()) == 0:
        os._exit(code_of(function, *arguments) or 0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

def listed(position):
    found = pynvml.nvmlDeviceGetComputeRunningProcesses(gpu(position))
    return {entry.pid: entry.usedGpuMemory for entry in found}
"""


@pytest.fixture
def machine():
    return Machine("machine")


def run_on(machine, source):
    return run_script(PRELUDE + textwrap.dedent(source), env=machine.environment()).stdout


def test_the_library_compiles_without_warnings():
    compile_library("library.so", "-Werror")


def test_the_command_gives_the_status_of_what_it_ran():
    source = "import ctypes; exit(7 + ctypes.CDLL('libcuda.so.1').cuInit(0))"
    python("-m", "support.simulated_cuda", sys.executable, "-c", source, expect=7)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [("3, 1", [3, 1]), ("0,2,-1,1", [0, 2]), ("1,7,2", [1]), ("GPU-22,0", [2, 0]), ("", [])],
)
def test_the_mask_is_read_when_the_driver_starts(machine, mask, expected):
    machine.set(gpus=4)
    run_on(
        machine,
        f"""
        os.environ["CUDA_VISIBLE_DEVICES"] = {mask!r}
        assert code_of(start_driver) == {None if expected else 100}
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1,2,3"
        for device, position in enumerate({expected}):
            open_context(device)
            found = ctypes.create_string_buffer(16)
            call("cuDeviceGetUuid", found, device)
            assert f"GPU-{{uuid.UUID(bytes=found.raw)}}" == pynvml.nvmlDeviceGetUUID(gpu(position))
        assert code_of(open_context, {len(expected)}) == {101 if expected else 100}
        """,
    )
    assert [context.gpu for context in machine.contexts()] == expected


def test_a_fork_can_use_cuda_only_if_the_driver_had_not_started(machine):
    output = run_on(
        machine,
        """
        assert code_of(call, "cuDeviceGetCount", ctypes.byref(ctypes.c_int())) == 3
        assert code_in_a_fork(open_context, 1) == 0
        start_driver()
        assert code_in_a_fork(open_context) == 3
        print(os.getpid())
        """,
    )
    (context,), (late_fork,) = machine.contexts(), machine.forks_after_start()
    assert (context.gpu, context.parent, late_fork.parent) == (1, int(output), int(output))
    assert [start.pid for start in machine.driver_starts()] == [context.pid, int(output)]


def test_nvml_shows_what_living_processes_hold(machine):
    machine.set(memory_mb=1000)
    (machine.folder / "display-0").write_text(str(50 * 2**20))
    run_on(
        machine,
        """
        assert code_in_a_fork(allocate, 600 * MB) == 0 and listed(0) == {}
        address = allocate(600 * MB)
        assert code_of(allocate, 100 * MB) == 2
        assert listed(0) == {os.getpid(): 900 * MB} and listed(1) == {}
        call("cuMemFree_v2", address)
        assert pynvml.nvmlDeviceGetMemoryInfo(gpu(0)).used == 350 * MB
        machine.set(pid_offset=10**7, no_process_sizes=True)
        assert listed(0) == {os.getpid() + 10**7: None}
        assert pynvml.nvmlDeviceGetPciInfo(gpu(1)).busId == "00000000:02:00.0"
        """,
    )


def test_an_exclusive_gpu_refuses_a_second_process(machine):
    machine.set(exclusive=True)
    holder = PRELUDE + "open_context(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", holder], env=machine.environment(), **pipes) as it:
        it.stdout.readline()
        run_on(machine, "assert (code_of(open_context, 0), code_of(open_context, 1)) == (46, None)")
        it.communicate(b"\n")
    run_on(machine, "open_context(0)")


def test_a_fault_lasts_as_long_as_its_process(machine):
    machine.set(failing_gpu=1)
    run_on(
        machine,
        """
        # An exit status keeps only the lowest byte of the code.
        assert code_in_a_fork(run_kernel, 1) == 719 % 256
        run_kernel(0)
        simulated_cuda.fail_next_kernel()
        assert code_of(run_kernel, 0) == 710
        simulated_cuda.fail_next_kernel(0)
        assert code_of(call, "cuCtxSynchronize") == code_of(allocate, MB) == 710
        """,
    )


def test_torch_copies_values_trains_and_reports_an_assert(machine):
    run_on(
        machine,
        """
        import pytest, torch

        assert torch.arange(3).cuda(1).cuda(0).tolist() == [0, 1, 2]
        model = torch.nn.Linear(4, 2).cuda()
        model(torch.ones(3, 4).cuda()).sum().backward()
        with pytest.raises(torch.OutOfMemoryError, match="total capacity of 24.00 GiB"):
            torch.empty(2**40, device="cuda")
        simulated_cuda.fail_next_kernel()
        doubled = model.bias * 2
        for later_call in (doubled.cpu, torch.cuda.synchronize):
            with pytest.raises(RuntimeError, match="CUDA error: device-side assert triggered"):
                later_call()
        """,
    )
