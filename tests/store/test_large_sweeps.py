"""The ways of reading a long journal give what the plain way does."""

import json
import pickle
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.sweeps import run, save

import procpool_tune as pt
from procpool_tune.cli import main
from procpool_tune.store import reader, status_cache
from procpool_tune.views.report import page


@pytest.fixture(params=[None, ["loss", "cost"]], ids=["inferred", "two objectives"])
def journal(request):
    metric = request.param

    def train(config):
        x = config["x"]
        save(x, loss=x, cost=abs(x - 0.7), pair=(1, {2: 3}))
        assert x < 0.8
        return None if metric else x

    options = {"metric": metric, "checkpoint_budget": 150, "max_retries": 1, "seed": 0}
    return (
        run(train, {"x": pt.uniform(0, 1)}, num_samples=14, path="out", **options).path
        / "journal.jsonl"
    )


def command(*arguments):
    done = CliRunner().invoke(main, [*arguments, "out"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


pytestmark = pytest.mark.filterwarnings("ignore::procpool_tune.SweepWarning")


@pytest.mark.needs_extras
def test_trials_kept_on_disk_read_the_same(journal, monkeypatch):
    def read():
        results = pt.load("out")
        trials = [(repr(t), t.history, t.best_checkpoint, t.error) for t in results]
        assert results[-1] == results[13] and len(pickle.loads(pickle.dumps(results))) == 14
        exports = [command("export", "--format", form) for form in ("csv", "json")]
        return trials, exports, command("best"), page.render(journal.parent)

    plain = read()
    monkeypatch.setattr(reader, "LARGE_JOURNAL_BYTES", 0)
    assert read() == plain and len(json.loads(plain[1][1])) == 14


def test_status_goes_on_from_what_it_saved_and_notices_a_changed_journal(journal, monkeypatch):
    lines = journal.read_bytes().splitlines(keepends=True)

    def status(count):
        journal.write_bytes(b"".join(lines[:count]))
        return command("status", "--json"), command("status")

    counts = [*range(2, len(lines), 3), len(lines), 20, 25]
    plain = list(map(status, counts))
    assert not Path("out/.status.json").exists()
    monkeypatch.setattr(status_cache, "WORTH_SAVING_BYTES", 0)
    assert list(map(status, counts)) == plain
    assert status_cache.StatusCache(journal.parent).reader.offset == journal.stat().st_size


def test_status_ignores_a_damaged_cache(journal):
    plain = command("status", "--json")
    Path("out/.status.json").write_text('{"place": "nonsense"')
    assert command("status", "--json") == plain
