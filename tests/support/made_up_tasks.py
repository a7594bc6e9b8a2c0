"""Tiny made-up data, in the layout of the public records that benchmarks/real_tasks.py reads."""

import json
from pathlib import Path

import numpy as np

# To write an ONNX model would need one more dependency, so this module replaces the runtime.
ONNXRUNTIME = """
import types
import numpy as np

SessionOptions = types.SimpleNamespace

def disable_telemetry_events():
    pass

class InferenceSession:
    def __init__(self, path, options):
        pass

    def run(self, names, inputs):
        epoch, batch_size, rate, momentum, _, layers, units, dropout = inputs["x_cont"].T
        seconds = epoch * layers * units / batch_size
        error = 50 / epoch + 4 * (np.log10(rate) + 2) ** 2 + 9 * dropout + 99 / units - momentum
        return [np.column_stack([seconds, 90 - error])]
"""


def write(folder):
    """Each family gets two tasks, one for each half. Put `folder` on PYTHONPATH to use them."""
    folder, dice = Path(folder), np.random.default_rng(0)
    for family in ("lcbench", "hpobench_mlp", "taskset"):
        (folder / family).mkdir(parents=True)
    (folder / "onnxruntime.py").write_text(ONNXRUNTIME)
    codes = {"OpenML_task_id": {"1": 0, "2": 1}}
    (folder / "lcbench/encoding.json").write_text(json.dumps(codes))
    values = {"depth": list(range(8)), "width": list(range(8))}
    (folder / "hpobench_mlp/space.json").write_text(json.dumps(values))
    for name in ("1", "2"):
        np.savez(folder / "hpobench_mlp" / name, val_acc=dice.random((8, 8, 5)))
        curves = {"hp": dice.random((50, 2)), "valid": dice.random((50, 4))}
        np.savez(folder / "taskset" / name, names=["lr", "decay"], **curves)
