"""Uses a GPU through the driver's API, for tests that would not wait seconds to import torch."""

import ctypes


class DriverError(RuntimeError):
    """A call failed. The text begins as torch's does, and `code` is the driver's number."""

    def __init__(self, code):
        text = ctypes.c_char_p()
        ctypes.CDLL("libcuda.so.1").cuGetErrorString(code, ctypes.byref(text))
        super().__init__(f"CUDA error: {text.value.decode()}")
        self.code = code


def call(name, *arguments):
    if code := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise DriverError(code)


def start_driver():
    call("cuInit", 0)


def open_context(device=0):
    start_driver()
    context = ctypes.c_void_p()
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)


def allocate(size, device=0):
    """Hold `size` bytes until the process ends, and return their address."""
    open_context(device)
    address = ctypes.c_void_p()
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    return address


def run_kernel(device=0):
    """Launch a kernel and wait for it. Only a simulated GPU accepts this one, which has no code."""
    open_context(device)
    call("cuLaunchKernel", None, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    call("cuCtxSynchronize")
