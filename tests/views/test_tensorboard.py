"""Read back with TensorBoard's own reader and its HParams backend."""

import os
import shutil
from pathlib import Path

import pytest
from support.processes import python
from support.sweeps import run, save, saved, statuses
from tensorboard import context
from tensorboard.backend.event_processing import data_provider, plugin_event_multiplexer
from tensorboard.plugins import base_plugin
from tensorboard.plugins.hparams import api_pb2, backend_context, list_session_groups

import procpool_tune as pt

pytestmark = pytest.mark.needs_extras


def read(folder):
    runs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(f"{folder}/tensorboard")
    runs.Reload()
    return runs


def curve(runs, trial, tag):
    return [(e.step, e.tensor_proto.float_val[0]) for e in runs.Tensors(f"trial_{trial}", tag)]


@pytest.mark.parametrize("afterwards", [False, True])
def test_each_trial_is_one_run_with_scalars_and_hparams(hostile, text, afterwards):
    results = hostile(tensorboard=not afterwards)
    if afterwards:
        assert "Wrote 8 runs" in python("-m", "procpool_tune", "tensorboard", "out").stdout
    runs = read("out")
    assert set(runs.Runs()) == {f"trial_{n}" for n in range(8)}
    assert curve(runs, 1, text) == [(1, 3), (2, 2)]

    provider = data_provider.MultiplexerDataProvider(runs, "out/tensorboard")
    backend = backend_context.Context(base_plugin.TBContext(data_provider=provider))
    request = api_pb2.ListSessionGroupsRequest(
        slice_size=99, allowed_statuses=api_pb2.Status.values()
    )
    groups = list_session_groups.Handler(context.RequestContext(), backend, "", request).run()
    rows = {group.name: group for group in groups.session_groups}
    cells = rows["trial_1"].hparams
    assert cells["opt.lr"].number_value == results[1].config["opt"]["lr"]
    assert (cells["opt.none"].string_value, cells["opt.名前"].string_value) == ("None", "値")
    assert {m.name.tag: m.value for m in rows["trial_1"].metric_values}["nested.a"] == 1
    assert len(rows) == 8 and rows["trial_3"].sessions[0].status == api_pb2.STATUS_FAILURE


def test_a_retry_shows_no_step_twice():
    def train(config):
        attempt = pt.get_context().attempt
        for step in range(saved(0) + 1, 4):
            save(1, attempt=attempt) if step == 1 else pt.report(attempt=attempt)
        if attempt == 1:
            os.abort()

    results = run(train, tensorboard=True, max_retries=1)
    assert curve(read(results.path), 0, "attempt") == [(1, 1), (2, 2), (3, 2)]


def test_files_that_cannot_be_written_only_warn():
    def train(config):
        # The writer may make the folder again in between.
        while not Path("out/tensorboard").is_file():
            shutil.rmtree("out/tensorboard", ignore_errors=True)
            Path("out/tensorboard").touch()
        pt.report(loss=1)

    with pytest.warns(pt.SweepWarning, match="TensorBoard's files are incomplete"):
        assert statuses(run(train, tensorboard=True, path="out")) == ["completed"]
