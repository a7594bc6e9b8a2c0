from support.processes import run_script


def test_a_worker_does_not_import_a_public_class_that_only_the_script_uses():
    script = """
        import procpool_tune as pt

        unused = pt.Results

        def train(config):
            print(hasattr(pt, "results"))

        print(pt.run(train, {}, progress=False, gpus_per_trial=0)[0].log, end="")
    """
    assert run_script(script).stdout == "False\n"
