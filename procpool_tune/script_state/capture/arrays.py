"""Keeps what the pickles of arrays and tensors drop: shared memory, files, gradients and hooks."""

import collections
import ctypes
import mmap
import os
import pickle
import sys
import warnings
from collections.abc import Callable, Collection, Iterable
from typing import Any

from ...system.internals import gradient_hooks
from ..load import rebuilding
from ..object_size import is_tensor

SMALLEST_SHARED_BUFFER = 64 * 1024


def overlapping_views(objects: Iterable[Any]) -> set[int]:
    """The ids of the numpy arrays among these that share memory with another of them.

    Only these take their whole base along: a few rows of a large array should not.
    """
    families = collections.defaultdict(list)
    for array in filter(_is_array, objects):
        families[id(_base_of(array))].append(array)
    found: set[int] = set()
    for family in families.values():
        furthest, its_end = 0, 0
        for start, end, key in sorted((*_bounds(array), id(array)) for array in family):
            if start < min(end, its_end):
                found |= {key, furthest}
            if end > its_end:
                furthest, its_end = key, end
    return found


def _bounds(array: Any) -> tuple[int, int]:
    """The addresses that it lies between."""
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = array.ctypes.data + sum(span for span in spans if span < 0)
    return start, (start + sum(map(abs, spans)) + array.itemsize if array.size else start)


class ArrayReducer:
    """For one pickler."""

    def __init__(
        self, views: Collection[int], same_files: bool, can_send: Callable[[Any], bool]
    ) -> None:
        self._views = views
        self._same_files = same_files
        self._can_send = can_send
        self._storages: dict[Any, Any] = {}

    def reduce(self, obj: Any) -> Any:
        if _is_array(obj):
            return self._reduce_array(obj)
        if is_tensor(obj):
            return self._reduce_tensor(obj)
        if type(obj) is getattr(sys.modules.get("torch"), "TypedStorage", None):
            # Each view of a tensor has a new one of these, around the same memory.
            with warnings.catch_warnings(action="ignore"):
                key = obj.data_ptr(), obj.nbytes(), obj.device, obj.dtype
            first = self._storages.setdefault(key, obj)
            if first is not obj and key[0]:
                return rebuilding.same, (first,)
            if key[2].type == "cpu" and key[1] >= SMALLEST_SHARED_BUFFER:
                return _reduce_storage(obj)
        return NotImplemented

    def _reduce_array(self, array: Any) -> Any:
        base, numpy = _base_of(array), sys.modules["numpy"]
        is_mapped = self._same_files and _is_mapped_file(base)
        if array is base and is_mapped:
            # With "c", no trial sees another's writes.
            mode = "r" if array.mode == "r" else "c"
            order = "C" if array.flags.c_contiguous else "F"
            arguments = array.filename, array.dtype, mode, array.offset, array.shape, order
            return numpy.memmap, arguments
        if array is base or not (is_mapped or id(array) in self._views) or not base.flags.forc:
            return NotImplemented
        offset = array.ctypes.data - base.ctypes.data
        return numpy.ndarray, (array.shape, array.dtype, base, offset, array.strides)

    def _reduce_tensor(self, tensor: Any) -> Any:
        gradient = tensor.grad if tensor.is_leaf else None
        hooks = list(filter(self._can_send, gradient_hooks(tensor)))
        if gradient is None and not hooks:
            return NotImplemented
        with warnings.catch_warnings(action="ignore"):
            make, arguments = tensor.__reduce_ex__(5)
        return make, arguments, (gradient, hooks), None, None, rebuilding.fill_tensor


def _reduce_storage(storage: Any) -> Any:
    """As a buffer, which workers map copy-on-write."""
    torch = sys.modules["torch"]
    with warnings.catch_warnings(action="ignore"):
        memory, dtype = storage.untyped(), storage.dtype
    if dtype in (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4):
        return NotImplemented
    # A view through numpy would make the caller's tensor unable to grow.
    raw = (ctypes.c_char * memory.nbytes()).from_address(memory.data_ptr())
    raw.owner = memory
    return rebuilding.storage, (pickle.PickleBuffer(raw), dtype)


def _is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    kinds = (getattr(numpy, "ndarray", None), getattr(numpy, "memmap", None))
    return type(value) in kinds and not value.dtype.hasobject


def _base_of(array: Any) -> Any:
    while _is_array(array.base):
        array = array.base
    return array


def _is_mapped_file(array: Any) -> bool:
    is_whole_map = type(array.base) is mmap.mmap and getattr(array, "mode", "c") != "c"
    return is_whole_map and os.path.exists(array.filename or "")
