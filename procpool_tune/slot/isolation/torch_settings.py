"""torch's process-wide settings."""

import functools
from collections.abc import Iterator
from functools import partial
from typing import Any

from ...system.internals import torch_mode_counter, torch_precision_accessors
from .setting import Setting, attribute

_FLAGS = {
    "backends.cudnn": "benchmark benchmark_limit deterministic enabled",
    "backends.mkldnn": "enabled deterministic",
    "backends.cuda.matmul": "allow_fp16_reduced_precision_reduction allow_fp16_accumulation "
    "allow_bf16_reduced_precision_reduction",
}
_SMALLEST_FLOAT = 5e-324
_PRECISIONS = ("none", "ieee", "tf32")
_GENERAL = ("generic", "all")
_OPERATIONS = [(b, op) for b in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")]


def torch_settings(torch: Any) -> Iterator[Setting]:
    carried, count_modes = partial(Setting, carried=True), torch_mode_counter(torch)
    yield carried("torch's default dtype", torch.get_default_dtype, torch.set_default_dtype)
    yield carried("torch's gradient mode", torch.is_grad_enabled, torch.set_grad_enabled)
    yield carried("torch's anomaly mode", torch.is_anomaly_enabled, torch.set_anomaly_enabled)
    yield Setting("torch's thread count", torch.get_num_threads, torch.set_num_threads)
    yield Setting("torch's inference mode", torch.is_inference_mode_enabled)
    yield carried(
        "torch's default device",
        lambda: torch.get_default_device().type if count_modes() else "cpu",
        lambda kind: torch.set_default_device(None if kind == "cpu" else kind),
    )
    yield Setting("torch's function modes", count_modes)
    yield carried(
        "torch's determinism",
        torch.get_deterministic_debug_mode,
        torch.set_deterministic_debug_mode,
    )
    precision = _Precision(torch)
    yield carried("torch's float32 precision", precision.read, precision.write)
    for device in ("cpu", "cuda"):
        for name in ("enabled", "dtype"):
            verb = "is" if name == "enabled" else "get"
            get, set_ = (getattr(torch, f"{v}_autocast_{name}") for v in (verb, "set"))
            label = f"torch's autocast ({device}, {name})"
            yield carried(label, partial(get, device), partial(set_, device))
    for path, names in _FLAGS.items():
        owner = functools.reduce(getattr, path.split("."), torch)
        for name in names.split():
            yield attribute(owner, name, f"torch.{path}.{name}", carried=True)
    for kernel in ("flash", "mem_efficient", "math", "cudnn"):
        get = getattr(torch.backends.cuda, f"{kernel}_sdp_enabled")
        set_ = getattr(torch.backends.cuda, f"enable_{kernel}_sdp")
        yield carried(f"torch's {kernel} attention", get, set_)
    yield carried(
        "torch's flushing of denormals",
        # It has no getter, and it changes the arithmetic of the whole thread.
        lambda: _SMALLEST_FLOAT * 1.0 == 0,
        torch.set_flush_denormal,
    )
    sharing = torch.multiprocessing
    yield carried(
        "torch's sharing strategy", sharing.get_sharing_strategy, sharing.set_sharing_strategy
    )


class _Precision:
    """The old TF32 flags and the newer `fp32_precision`, which write to each other.

    An operation follows the general value until it is pinned. A pin can look like no pin, so each
    operation is read under every general value.
    """

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._get, self._set = torch_precision_accessors(torch)

    def read(self) -> tuple[Any, ...]:
        general = self._get(*_GENERAL) if self._get else None
        return *self._old_flags(), general, self._operations()

    def write(self, wanted: tuple[Any, ...]) -> None:
        matmul, cudnn, general, operations = wanted
        if general is not None:
            self._set(*_GENERAL, general)
        if matmul not in (None, self._old_flags()[0]):
            self._torch.set_float32_matmul_precision(matmul)
        if cudnn not in (None, self._old_flags()[1]):
            self._torch.backends.cudnn.allow_tf32 = cudnn
        for operation, values in operations.items():
            if self._operations()[operation] != values:
                self._set(*operation, "none")
            if self._operations()[operation] != values:
                self._set(*operation, values[0])
        if self.read() != wanted:
            raise ValueError("torch has no way back to that precision")

    def _old_flags(self) -> list[Any]:
        flags = []
        for get in (self._torch.get_float32_matmul_precision, self._cudnn_allows_tf32):
            try:
                flags.append(get())
            except RuntimeError:
                # They cannot be read once the newer settings contradict them.
                flags.append(None)
        return flags

    def _cudnn_allows_tf32(self) -> Any:
        return self._torch.backends.cudnn.allow_tf32

    def _operations(self) -> dict[tuple[str, str], tuple[str, ...]]:
        if self._get is None:
            return {}
        general, columns = self._get(*_GENERAL), []
        for value in _PRECISIONS:
            self._set(*_GENERAL, value)
            columns.append([self._get(*operation) for operation in _OPERATIONS])
        self._set(*_GENERAL, general)
        return dict(zip(_OPERATIONS, zip(*columns, strict=True), strict=True))
