import pytest
from support.processes import python

pytestmark = pytest.mark.long_simulation


def test_the_digest_of_the_simulated_journals_is_the_same_in_every_process(monkeypatch):
    outputs = []
    for hash_seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        outputs.append(python("-m", "support.journal_digest", "--seeds=10").stdout)
    assert outputs[0] == outputs[1] and len(set(outputs[0].split()[1::2])) == 11


def test_no_simulated_sweep_fails_a_check():
    """Seeds 151 and 193 rerun a trial while another is still reading its first checkpoint."""
    assert "fails" not in python("-m", "support.journal_digest").stdout
