from support.processes import python


def test_the_digest_of_the_simulated_journals_is_the_same_in_every_process(monkeypatch):
    outputs = []
    for hash_seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        outputs.append(python("-m", "support.journal_digest", "--seeds=10").stdout)
    assert outputs[0] == outputs[1] and len(set(outputs[0].split()[1::2])) == 11
