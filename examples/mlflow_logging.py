"""Logs each trial as a run in MLflow's local store. See them with `mlflow ui` in this folder."""

import os

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

from mlflow import MlflowClient

import procpool_tune as pt


class MlflowCallback(pt.Callback):
    def __init__(self, experiment, uri="sqlite:///mlflow.db"):
        self.client = MlflowClient(uri)
        found = self.client.get_experiment_by_name(experiment)
        self.experiment = (
            found.experiment_id if found else self.client.create_experiment(experiment)
        )
        self.runs = {}

    def on_trial_start(self, trial):
        run = self.client.create_run(self.experiment, run_name=f"trial {trial.id}")
        self.runs[trial.id] = run.info.run_id
        for name, value in trial.config.items():
            self.client.log_param(run.info.run_id, name, value)

    def on_report(self, trial, metrics):
        for name, value in metrics.items():
            if isinstance(value, int | float):
                self.client.log_metric(self.runs[trial.id], name, value, step=trial.step)

    def on_trial_end(self, trial):
        outcome = "FINISHED" if trial.status in ("completed", "stopped") else "FAILED"
        self.client.set_terminated(self.runs.pop(trial.id), outcome)


def train(config):
    x = 5.0
    for _ in range(10):
        x -= config["lr"] * 2 * x
        pt.report(loss=x**2)


callback = MlflowCallback("descent")
pt.run(train, {"lr": pt.loguniform(0.01, 1)}, num_samples=8, callbacks=[callback], gpus_per_trial=0)
runs = callback.client.search_runs([callback.experiment], order_by=["metrics.loss"])
print(f"loss {runs[0].data.metrics['loss']:.3f} is the best of {len(runs)} runs in MLflow")
