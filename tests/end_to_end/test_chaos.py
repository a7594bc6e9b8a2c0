from benchmarks.chaos import chaos


def test_a_small_chaos_run_loses_nothing():
    wrong, done = chaos(trials=400, restarts=3, seed=1, timeout=4)
    assert wrong == dict.fromkeys(wrong, 0)
    assert done["supervisors killed"] >= 2 and done["failed"] and done["crashed"]
