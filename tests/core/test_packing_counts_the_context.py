"""torch's peak leaves out the memory of the CUDA context, which each worker also holds."""

from benchmarks.modelled_gpu import CONTEXT, GB, MEMORY, Job, Machine
from procpool_tune.model import events

JOB = Job(memory=2 * GB, compute=0.02, step_seconds=20, steps=10)


class MachineWithNoProcessList(Machine):
    """As in a container, the driver gives no sizes for processes, so only torch's peak is known."""

    def _pass_time(self):
        return [self._as_seen(event) for event in super()._pass_time()]

    def _as_seen(self, event):
        if isinstance(event, events.GpuMemory):
            return event._replace(held={})
        if isinstance(event, events.Finished):
            return event._replace(peak_gpu_memory=JOB.memory)
        return event


def test_packing_leaves_room_for_a_cuda_context_beside_each_peak():
    machine = MachineWithNoProcessList([JOB] * 90, gpus=1, level=16, packed=True).run()
    levels = [record["trials"] for record in machine.journal if record["event"] == "packing"]
    assert max(levels) == MEMORY // (JOB.memory + CONTEXT)
