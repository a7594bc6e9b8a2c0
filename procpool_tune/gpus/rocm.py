"""Finds AMD's GPUs, from the kernel's list of them. It starts no HIP."""

import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

DEVICE_FILE = Path("/dev/kfd")
NODES = Path("/sys/class/kfd/kfd/topology/nodes")
RENDERERS = Path("/dev/dri")
INSTALLATION = Path("/opt/rocm")
_MOST_UNEQUAL = 4


def is_in_use(env: Mapping[str, str]) -> bool:
    """Any Radeon desktop has the driver, so that alone does not say that trials will use it."""
    if not os.access(DEVICE_FILE, os.R_OK | os.W_OK):
        return False
    wheels = (found for entry in sys.path for found in Path(entry).glob("*rocm*.dist-info"))
    return "ROCM_PATH" in env or INSTALLATION.exists() or any(wheels)


def indices() -> list[str]:
    """As ROCm counts them. A processor's own small GPU is left out, beside a real card."""
    sizes = []
    for node in sorted(NODES.glob("[0-9]*"), key=lambda node: int(node.name)):
        # In a container, those of other containers' GPUs cannot be read.
        with contextlib.suppress(OSError):
            words = (node / "properties").read_text().split()
            facts = dict(zip(words[::2], words[1::2], strict=False))
            renderer = RENDERERS / f"renderD{facts.get('drm_render_minor')}"
            if (size := int(facts.get("simd_count", 0))) and os.access(renderer, os.W_OK):
                sizes.append(size)
    return [str(index) for index, size in enumerate(sizes) if size * _MOST_UNEQUAL >= max(sizes)]
