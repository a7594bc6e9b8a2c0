"""Which pool each machine and mask gives, against a simulated NVML."""

import math
import os

import pynvml
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.simulated_nvml import GB, SimulatedNvml

import procpool_tune as pt
from procpool_tune.cli import main
from procpool_tune.gpus import devices
from procpool_tune.gpus.planning import plan_pool
from procpool_tune.model.options import resources

CUDA = "CUDA_VISIBLE_DEVICES"


@pytest.fixture
def machine(monkeypatch):
    return SimulatedNvml(monkeypatch, count=4)


def plan(env=(), max_workers=None, gpus_per_trial=None, gpus=None):
    return plan_pool(resources(max_workers, gpus_per_trial, gpus, None), math.inf, dict(env))


def masks(*arguments, **options):
    return [slot.env.get(CUDA) for slot in plan(*arguments, **options).slots]


@pytest.mark.parametrize(
    ("mask", "options", "expected"),
    [
        (None, {}, "0 1 2 3"),
        (None, {"gpus": [3, 1]}, "3 1"),
        (None, {"gpus": ["GPU-22"]}, "2"),
        (None, {"gpus_per_trial": 2}, "0,1 2,3"),
        (None, {"gpus_per_trial": 3}, "0,1,2"),
        (None, {"gpus_per_trial": 0.5, "max_workers": 6}, "0 1 2 3 0 1"),
        ("2", {"gpus_per_trial": 1 / 3}, "2 2 2"),
        ("2", {"gpus_per_trial": 0.4}, "2 2"),
        ("3, 1", {}, "3 1"),
        ("0,2,-1,1", {}, "0 2"),
        ("1,7,2", {}, "1"),
        ("GPU-33aa-bbbb,GPU-11", {}, "GPU-33aa-bbbb GPU-11"),
    ],
)
def test_each_slot_gets_its_share_of_the_gpus_in_the_mask(machine, mask, options, expected):
    assert masks({} if mask is None else {CUDA: mask}, **options) == expected.split()


def test_indices_that_the_sweep_chooses_are_in_pci_order(machine):
    assert plan().slots[0].env["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"


def test_inherited_indices_keep_their_order(machine):
    assert "CUDA_DEVICE_ORDER" not in plan({CUDA: "1"}).slots[0].env


@pytest.mark.parametrize("mask", ["", "-1", "NoDevFiles"])
def test_a_mask_that_hides_every_gpu_gives_cpus_and_is_kept(machine, mask):
    assert set(masks({CUDA: mask})) == {None}
    with pytest.raises(pt.ResourceError, match=f"{CUDA} is '{mask}'"):
        plan({CUDA: mask}, gpus_per_trial=1)


def test_zero_gpus_per_trial_hides_every_gpu(machine):
    assert set(masks(gpus_per_trial=0)) == {""}


@pytest.mark.parametrize(
    ("env", "options", "advice"),
    [
        ({}, {"gpus_per_trial": 5}, "needs 5 GPU"),
        ({}, {"max_workers": 8}, "gpus_per_trial=1/2"),
        ({CUDA: "0,1"}, {"gpus": [2]}, "on offer: 0, 1"),
        ({}, {"gpus": [0, "GPU-00"]}, "GPU-00 twice"),
    ],
)
def test_what_cannot_be_met_is_refused(machine, env, options, advice):
    with pytest.raises(pt.ResourceError, match=advice):
        plan(env, **options)


def test_under_slurm_the_mask_is_divided_and_the_host_indices_are_ignored(monkeypatch):
    SimulatedNvml(monkeypatch, count=2)
    assert masks({CUDA: "0,1", "SLURM_JOB_GPUS": "5,6"}) == ["0", "1"]


def test_mig_instances_are_devices_one_to_a_trial(machine):
    machine.gpus[0].mig = ["MIG-a1", "MIG-b2"]
    assert masks() == ["MIG-a1", "MIG-b2", *(gpu.uuid for gpu in machine.gpus[1:])]
    assert masks(gpus=[2]) == masks({CUDA: "2"}) == ["GPU-22aa-bbbb"]
    assert masks({CUDA: "MIG-b2"}) == ["MIG-b2"]


def test_a_trial_cannot_have_two_mig_instances(machine):
    machine.gpus[0].mig = ["MIG-a1", "MIG-b2"]
    with pytest.raises(pt.ResourceError, match="only one MIG instance"):
        plan({CUDA: "MIG-a1,MIG-b2"}, gpus_per_trial=2)


def test_a_gpu_in_exclusive_mode_is_not_shared(machine):
    machine.gpus[0].mode = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    pool = plan(gpus=[0, 1], gpus_per_trial=0.5)
    assert [slot.gpus for slot in pool.slots] == [("0",), ("1",), ("1",)]
    assert "exclusive compute mode" in pool.warnings[0]


def test_a_full_or_lost_gpu_is_named(machine):
    machine.gpus[0].used_by_others, machine.gpus[2].error = 23 * GB, "Unknown"
    assert masks() == ["1", "3", "0"]
    lost, full = plan().warnings
    assert "GPU 2 cannot be used" in lost and "GPU 0 (Simulated 24GB) is already 96% full" in full


def test_a_machine_with_no_driver_runs_on_its_cpus(machine):
    machine.fail_to_start("DriverNotLoaded")
    assert set(masks()) == {None}


def test_a_broken_driver_is_an_error_that_names_the_fix(machine):
    machine.fail_to_start("LibRmVersionMismatch")
    with pytest.raises(pt.ResourceError, match="version mismatch.*reboot"):
        plan()


def test_gpus_that_are_named_are_taken_on_trust_when_nvml_is_broken(machine):
    machine.fail_to_start("LibRmVersionMismatch")
    assert masks(gpus=[1]) == masks({CUDA: "1"}, gpus_per_trial=1) == ["1"]
    assert "without checking that it exists" in plan(gpus=[1]).warnings[0]


def test_rocm_masks_are_divided_among_the_slots(machine):
    machine.fail_to_start("LibraryNotFound")
    rocr, hip = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
    second = plan({rocr: "4,5"}, gpus_per_trial=1).slots[1].env
    assert (second[rocr], second[hip]) == ("5", "0")
    second = plan({rocr: "4,5,6", hip: "0,2"}, gpus_per_trial=1).slots[1].env
    assert (second.get(rocr), second[hip]) == (None, "2")


def test_a_rocm_mask_is_divided_even_if_no_gpu_was_asked_for(machine):
    machine.fail_to_start("LibraryNotFound")
    env = {"HIP_VISIBLE_DEVICES": "2,3"}
    assert (masks(env), masks(env, max_workers=3)) == (["2", "3"], ["2", "3", "2"])
    assert set(masks({"HIP_VISIBLE_DEVICES": ""})) == {None}


def test_with_no_mask_amd_cards_are_found_through_the_kernel(machine, monkeypatch, tmp_path):
    machine.fail_to_start("LibraryNotFound")
    for name in ("ROCM_NODES", "ROCM_RENDERERS", "ROCM_INSTALLATION"):
        monkeypatch.setattr(devices, name, tmp_path / name)
    devices.ROCM_DEVICE_FILE.touch()
    devices.ROCM_RENDERERS.mkdir()
    # A CPU, a card, another container's card, a CPU's own GPU, and a second card.
    for node, size, is_ours in [(0, 0, 0), (1, 192, 1), (2, 192, 0), (3, 4, 1), (10, 120, 1)]:
        (devices.ROCM_NODES / str(node)).mkdir(parents=True)
        text = f"cpu_cores_count 0\nsimd_count {size}\ndrm_render_minor {128 + node}\n"
        (devices.ROCM_NODES / f"{node}/properties").write_text(text)
        if is_ours:
            (devices.ROCM_RENDERERS / f"renderD{128 + node}").touch()
    assert set(masks()) == {None}, "a Radeon desktop without ROCm runs on its CPUs"
    devices.ROCM_INSTALLATION.mkdir()
    assert [slot.env["HIP_VISIBLE_DEVICES"] for slot in plan().slots] == ["0", "2"]


def test_idle_gpus_come_before_half_full_ones_but_a_display_changes_nothing(machine):
    machine.gpus[0].used_by_others, machine.gpus[1].used_by_others = GB // 2, 12 * GB
    assert masks() == ["0", "2", "3", "1"]


def test_auto_plans_no_more_slots_than_the_cpus_allow(machine, monkeypatch):
    monkeypatch.setattr("procpool_tune.system.resources.allowance", lambda: (6, "a test"))
    assert masks(gpus_per_trial="auto") == ["0", "1", "2", "3", "0", "1"]
    assert masks(gpus_per_trial="auto", max_workers=2) == ["0", "1"]
    assert len(masks(gpus_per_trial="auto", gpus=[1], max_workers=99)) == 16


def test_auto_is_refused_on_ray(machine):
    with pytest.raises(ValueError, match='"auto" needs the local backend'):
        pt.run(repr, {}, gpus_per_trial="auto", backend="ray")


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.integers(0, 3), min_size=1, unique=True),
    st.one_of(st.floats(0.01, 1), st.integers(1, 4)),
    st.one_of(st.none(), st.integers(1, 20)),
)
def test_no_gpu_is_booked_past_its_capacity(machine, visible, share, max_workers):
    try:
        slots = plan({CUDA: ",".join(map(str, visible))}, max_workers, share).slots
    except pt.ResourceError:
        assert len(visible) < share or max_workers > len(visible) * math.floor(
            1 / min(share, 1)
        ) // math.ceil(share)
        return
    booked = [int(gpu) for slot in slots for gpu in slot.gpus]
    assert set(booked) <= set(visible)
    assert all(booked.count(gpu) * min(share, 1) <= 1 + 1e-6 for gpu in visible)
    assert len({slot.env["MASTER_PORT"] for slot in slots}) == len(slots)


def test_doctor_shows_the_machine_and_the_pool(machine, monkeypatch):
    monkeypatch.setitem(os.environ, CUDA, "1,3")
    monkeypatch.setattr("procpool_tune.cli.doctor._LITTLE_SHARED_MEMORY", math.inf)
    done = CliRunner().invoke(main, ["doctor", "--gpus-per-trial", "0.5"])
    assert done.exit_code == 0
    for part in ("through NVML", "is '1,3'", "CPUs:", "worker 3: GPU 3 (shared)", "--shm-size"):
        assert part in done.output


def test_doctor_fails_with_the_fix_where_run_would(machine):
    machine.fail_to_start("NoPermission")
    done = CliRunner().invoke(main, ["doctor"])
    assert done.exit_code == 1 and "access to /dev/nvidia*" in done.output
