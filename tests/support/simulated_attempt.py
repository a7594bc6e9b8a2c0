"""One attempt in the simulator. It yields each event, with WAIT if it then needs an answer."""

from procpool_tune.model import events, layout
from procpool_tune.model.causes import Cause
from procpool_tune.model.options import Reuse

TIMEOUT = 1_000
FAULTS = ["raise", "crash", "hang", "keeper stuck", "out of GPU memory", "leak", "CUDA error"]
STATUSES = {"raise": "failed", "CUDA error": "failed", "out of GPU memory": "out_of_memory"}
WAIT = object()


def attempt(sim, slot, job):
    config = sim.space.config(sim.state.point(sim.state.trials[job.trial_id]))
    next_decision, status = job.next_decision, "completed"
    fault = sim.dice.choice(FAULTS) if sim.is_unlucky() else None
    fault_at = sim.dice.randint(job.step, max(sim.steps, job.step)) if fault else sim.steps
    if set(sim.specs[slot].gpus) & set(sim.bad_gpus) or job.trial_id in sim.bad_trials:
        fault, fault_at = "CUDA error", job.step
    elif set(sim.specs[slot].gpus) & set(sim.crowded_gpus):
        fault, fault_at = "out of GPU memory", job.step
    if fault == "leak" and sim.checkpoint_every > 1:
        # To end before its first checkpoint would be an error under a scheduler that pauses.
        fault_at = sim.steps
    if sim.per_worker and sim.dice.random() < 0.5:
        yield events.ClockSwitched(slot, running=False), None
        if fault is None or sim.dice.random() < 0.5:
            yield events.ClockSwitched(slot, running=True), None
        else:
            fault_at = job.step
    first = job.step + 1
    if not sim.restores and job.step:
        first, next_decision = 1, 0
    for step in range(first, fault_at + 1):
        value, model = sim.curve(config, step), f"{job.trial_id} {job.attempt} {step}"
        values = value if isinstance(value, dict) else {} if value is None else {"loss": value}
        checkpoint = None
        if sim.checkpoint_every and step % sim.checkpoint_every == 0:
            yield events.Saving(slot), None
            checkpoint = [layout.checkpoint(job.trial_id, step, job.attempt), 10]
            assert checkpoint[0] not in sim.disk
            sim.disk[checkpoint[0]] = model
        waits = step >= next_decision or checkpoint is not None
        report = events.Reported(slot, step, {**values, "model": model}, checkpoint, waits)
        report = report._replace(is_durable=not sim.slow_disk)
        answer = yield report, WAIT if waits else None
        if waits:
            next_decision = answer.next_decision
            if answer.stop:
                status = "stopped"
                break
    if fault == "hang":
        sim.later(lambda: sim.exit(slot, kill_reason=Cause.TIMEOUT), slot, TIMEOUT)
    if fault in ("crash", "hang", "keeper stuck"):
        yield sim.exit(slot, -11) if fault == "crash" else None, WAIT
    status = STATUSES.get(fault, status)
    error = fault if status in ("failed", "out_of_memory") else None
    sim.workers[slot]["idle"] = True
    del sim.running[slot]
    cause = {"failed": Cause.ERROR, "out_of_memory": Cause.GPU_MEMORY}.get(status)
    finished = events.Finished(slot, status, 1.0, error=error, recycle=fault, cause=cause)
    if sim.reuse is not Reuse.ALWAYS:
        # The template starts the next process, unless this one had a GPU or has left something.
        needs_new_start = fault or sim.specs[slot].gpus
        finished = finished._replace(
            is_last=True, recycle=events.NEW_PROCESS if needs_new_start else None
        )
    yield finished, WAIT
