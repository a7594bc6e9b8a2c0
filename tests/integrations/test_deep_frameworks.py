"""Transformers and Keras, on models too small to take any time."""

import os

from support.processes import python, run_script, write_script
from support.sweeps import run

import procpool_tune as pt

TRAINER = """
    import os, transformers

    def model():
        sizes = dict(hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4)
        settings = transformers.BertConfig(vocab_size=9, **sizes)
        return transformers.BertForSequenceClassification(settings)

    def trainer(evaluation=None, **more):
        data = [{"input_ids": [n, 1], "labels": n % 2} for n in range(8)]
        settings = transformers.TrainingArguments(
            "shared", num_train_epochs=5, eval_strategy="epoch", report_to="none"
        )
        sets = {name: data for name in evaluation} if evaluation else data
        more |= {"train_dataset": data, "eval_dataset": sets}
        return transformers.Trainer(args=settings, model_init=model, **more)
"""


def test_a_trainer_reports_each_evaluation_once_across_a_retry():
    source = """
    import procpool_tune as pt
    from procpool_tune.integrations.transformers import ReportCallback, checkpoint_folder
    from support.sweeps import run

    class Crash(transformers.TrainerCallback):
        def on_epoch_begin(self, args, state, control, **_):
            if state.global_step == 2 and pt.get_context().attempt == 1:
                os._exit(1)

    def train(config):
        calls = [ReportCallback(checkpoint=config["saves"]), *[Crash()] * config["saves"]]
        (one := trainer(config["sets"], callbacks=calls)).args.eval_on_start = True
        one.train(checkpoint_folder())
        one.evaluate()
        return {"steps": one.state.global_step}

    space = pt.grid_search([{"saves": True, "sets": "ab"}, {"saves": False, "sets": None}])
    results = run(train, space, stop={"epoch": 4}, max_retries=1, max_workers=1)
    for trial in results:
        assert [report["epoch"] for report in trial.history] == [0, 1, 2, 3, 4], trial.error
        assert (trial.status, trial.metrics["steps"]) == ("stopped", 4)
    assert {"eval_a_loss", "eval_b_loss"} < results[0].metrics.keys() and results[0].attempts == 2
    print(checkpoint_folder(results[0].checkpoint)[-12:], os.listdir("shared"))
    """
    assert run_script(TRAINER + source).stdout == "checkpoint-4 []\n"


def test_hyperparameter_search_with_the_ray_backend_runs_under_from_ray(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    source = """
    from ray import tune

    best = trainer().hyperparameter_search(
        lambda _: {"learning_rate": tune.grid_search([1e-9, 0.05])},
        backend="ray",
        n_trials=1,
        scheduler=tune.schedulers.ASHAScheduler(metric="objective", mode="min", grace_period=5),
    )
    print(best.hyperparameters, [trial.last_result["epoch"] for trial in best.run_summary.trials])
    """
    script = write_script(TRAINER + source)
    done = python("-m", "procpool_tune", "from-ray", "--max-workers=1", script)
    assert done.stdout == "{'learning_rate': 0.05} [5.0, 5.0]\n"


def test_keras_continues_after_a_crash_and_returns_from_fit_when_stopped():
    def train(config):
        import keras
        import numpy as np

        from procpool_tune.integrations.keras import ReportCallback, checkpoint_file, epochs_done

        def crash(epoch, logs):
            if epoch == 2 and pt.get_context().attempt == 1:
                os._exit(1)

        if file := checkpoint_file():
            model = keras.models.load_model(file)
        else:
            (model := keras.Sequential([keras.layers.Dense(1)])).compile("adam", "mse")
        data = np.ones((4, 1)), np.ones(4)
        calls = [keras.callbacks.LambdaCallback(crash), ReportCallback(checkpoint=True)]
        more = {"validation_data": data, "validation_freq": 2, "initial_epoch": epochs_done()}
        model.fit(*data, epochs=9, callbacks=calls, **more)
        return {"updates": int(model.optimizer.iterations)}

    (trial,) = run(train, stop={"training_iteration": 4}, max_retries=1)
    assert ["val_loss" in report for report in trial.history] == [False, True] * 2, trial.error
    assert (trial.metrics["updates"], trial.attempts) == (4, 2)


def test_an_old_lightning_is_refused_by_its_version():
    write_script("__version__ = '1.5.10'", "pytorch_lightning.py")
    write_script("", "lightning.py")
    done = python("-c", "import procpool_tune.integrations.lightning", expect=1)
    assert "needs Lightning 1.9 or later, and pytorch_lightning is 1.5.10" in done.stderr
