"""What a worker does in one attempt of the simulator, including the ways in which it goes wrong."""

from procpool_tune.model import events, layout
from procpool_tune.model.causes import Cause
from procpool_tune.model.options import Reuse

TIMEOUT = 1_000
FAULTS = ["raise", "crash", "hang", "keeper stuck", "out of GPU memory", "leak", "CUDA error"]
STATUSES = {"raise": "failed", "CUDA error": "failed", "out of GPU memory": "out_of_memory"}
WAIT = object()


def attempt(sim, slot, assignment):
    """Yield each of an attempt's events, paired with WAIT if it cannot go on until it is answered.

    An attempt that has ended or hung yields WAIT too, and is never answered.
    """
    config = sim.space.config(sim.state.point(sim.state.trials[assignment.trial_id]))
    next_decision, status = assignment.next_decision, "completed"
    fault = sim.rng.choice(FAULTS) if sim.is_unlucky() else None
    fault_at = (
        sim.rng.randint(assignment.step, max(sim.steps, assignment.step)) if fault else sim.steps
    )
    if set(sim.specs[slot].gpus) & set(sim.bad_gpus) or assignment.trial_id in sim.bad_trials:
        fault, fault_at = "CUDA error", assignment.step
    elif set(sim.specs[slot].gpus) & set(sim.crowded_gpus):
        fault, fault_at = "out of GPU memory", assignment.step
    if fault == "leak" and sim.checkpoint_every > 1:
        # To end before its first checkpoint would be an error under a scheduler that pauses.
        fault_at = sim.steps
    if sim.per_worker and sim.rng.random() < 0.5:
        yield events.ClockSwitched(slot, running=False), None
        if fault is None or sim.rng.random() < 0.5:
            yield events.ClockSwitched(slot, running=True), None
        else:
            fault_at = assignment.step
    first = assignment.step + 1
    if not sim.restores and assignment.step:
        first, next_decision = 1, 0
    for step in range(first, fault_at + 1):
        value, model = sim.curve(config, step), f"{assignment.trial_id} {assignment.attempt} {step}"
        values = value if isinstance(value, dict) else {} if value is None else {"loss": value}
        checkpoint = None
        if sim.checkpoint_every and step % sim.checkpoint_every == 0:
            yield events.Saving(slot), None
            checkpoint = [layout.checkpoint(assignment.trial_id, step, assignment.attempt), 10]
            assert checkpoint[0] not in sim.disk
            sim.disk[checkpoint[0]] = model
        waits = step >= next_decision or checkpoint is not None
        report = events.Reported(slot, step, {**values, "model": model}, checkpoint, waits)
        report = report._replace(is_durable=not sim.slow_disk, is_resumable=sim.restores)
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
    cause = {"failed": Cause.ERROR, "out_of_memory": Cause.GPU_MEMORY}.get(status)
    finished = events.Finished(
        slot, status, 1.0 * sim.time_scale, error=error, recycle=fault, cause=cause
    )
    if sim.reuse is not Reuse.ALWAYS:
        # The template starts the next process, unless this one had a GPU or has left something.
        needs_new_start = fault or sim.specs[slot].gpus
        finished = finished._replace(
            is_last=True, recycle=events.NEW_PROCESS if needs_new_start else None
        )
    yield sim.finish(finished), WAIT
