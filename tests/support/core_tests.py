"""A pytest plugin that chooses the tests for `make test-pythons`.

Every test runs unless it is marked `slow` or `gpu`, or is listed here. So a new test that needs an
optional dependency fails there until it is listed. An entry is a folder, a file, or the start of a
test's id, under tests/.
"""

from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
_DIRECT_CALL = "script_state/test_same_as_a_direct_call.py::"
_SCRIPT = f"{_DIRECT_CALL}test_from_a_script_in_new_processes_and_in_a_reused_one"

NEED_MORE_THAN_THE_TEST_EXTRA = (
    "backends/test_ray.py",
    "cli/test_commands.py::test_a_folder_that_is_no_sweep_or_too_new_gets_one_line[report]",
    "cli/test_commands.py::test_report_replaces_only_its_own_file",
    "cli/test_commands.py::test_status_tells_a_live_sweep_from_a_dead_one",
    "supervisor/test_learn_from.py::test_trials_that_fit_are_carried",
    "api/test_motivating_failures.py::test_lightning",
    "script_state/test_reset_between_trials.py::test_a_data_loader",
    "script_state/test_reset_between_trials.py::test_torch",
    "script_state/test_library_thread_pools.py",
    "space/test_spaces_in_sweeps.py::test_an_objective_inside_a_nested_report",
    "script_state/test_large_data.py::test_large_data_is_shared",
    "api/test_ranking.py::test_rank_by_best_holds_for_results",
    f"{_DIRECT_CALL}test_from_a_notebook_kernel",
    f"{_SCRIPT}[environment_registered_by_an_import]",
    f"{_SCRIPT}[library_patched]",
    f"{_SCRIPT}[library_settings]",
    f"{_SCRIPT}[names_looked_up_by_a_library]",
    f"{_SCRIPT}[torch",
    "gpus/test_gpu_memory.py::test_each_library_s_out_of_memory",
    "worker/test_template.py::test_a_module_that_computes_with_torch",
    "worker/test_errors_and_size_limits.py::test_tensors",
    "script_state/test_state_not_sent.py::test_a_precision",
    "integrations",
    "project/test_examples.py",
    "project/test_install.py",
    "store/test_large_sweeps.py::test_trials_kept_on_disk_read_the_same",
    "system/test_internals.py::test_torch",
    "views/test_display.py::test_a_real_jupyter_kernel",
    "views/test_display.py::test_results_as_a_data_frame",
    "views/test_report.py",
    "views/test_tensorboard.py",
)
LONG_SIMULATIONS = (
    "gpus/test_failing_gpus.py",
    "api/test_motivating_failures.py::test_a_long_hyperopt",
    "gpus/test_gpu_leases.py",
    "schedulers/test_mutations.py",
    "core/test_properties.py",
)
"""These take long, and check our decisions, which do not depend on the version of Python."""
LEFT_OUT = (*NEED_MORE_THAN_THE_TEST_EXTRA, *LONG_SIMULATIONS)


def pytest_configure():
    if gone := [entry for entry in LEFT_OUT if not (TESTS / entry.partition("::")[0]).exists()]:
        raise pytest.UsageError(f"{__file__} lists files that do not exist: {gone}")


def pytest_ignore_collect(collection_path):
    """A file that is left out whole may fail at its imports, so it is not even collected."""
    return any(collection_path == TESTS / entry for entry in LEFT_OUT) or None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """This runs last, since conftest.py marks some tests as slow in the same hook."""

    def is_core(item):
        is_marked = item.get_closest_marker("slow") or item.get_closest_marker("gpu")
        return not is_marked and not item.nodeid.removeprefix("tests/").startswith(LEFT_OUT)

    config.hook.pytest_deselected(items=[item for item in items if not is_core(item)])
    items[:] = filter(is_core, items)
