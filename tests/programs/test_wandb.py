"""The real W&B client in a trial. Every test has only loopback, and a home folder with no login."""

from pathlib import Path

import pytest
from support.marks import slow
from support.processes import run_confined, write_script

import procpool_tune as pt

pytestmark = pytest.mark.needs_extras

FILE = """
program: train.py
method: grid
metric: {name: val.loss}
parameters: {x: {values: [3]}, net: {parameters: {depth: {value: 2}}}}
"""
TRAIN = """
    import os
    {set_up}
    import numpy, wandb
    assert wandb.login()
    assert "WANDB_SWEEP_ID" in os.environ
    run = wandb.init(project="mine", config=dict(x=99, net=dict(depth=9, width=8)))
    run.config.update(dict(x=98), allow_val_change=True)
    wandb.config.x = 97
    assert run.sweep_id and run.project == "mine" and run.config.net == dict(depth=2, width=8)
    for epoch, log in enumerate([wandb.log, run.log]):
        log(dict(val=dict(loss=numpy.float32(run.config.x - epoch)), text="a", list=[1]))
        log(dict(epoch=epoch, image=wandb.Image(numpy.zeros((2, 2), "uint8"))))
    run.summary["a"] = 1
    wandb.summary.update(dict(b=2))
    run.summary.c = 3
    print("mode", run.settings.mode)
"""


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_DIR", "NETRC"):
        monkeypatch.delenv(name, raising=False)


def command_line(*arguments, **env):
    return run_confined("-m", "procpool_tune", *arguments, **env)


def run_file(source, *options, file=FILE, **env):
    write_script(source, "train.py")
    command_line("run", write_script(file, "s.yaml"), "--path=out", *options, **env)
    return pt.load("out")


def losses(trial):
    return [step["val.loss"] for step in trial.history]


@pytest.mark.parametrize(
    ("set_up", "option", "mode"),
    [
        ("", "--no-warm-start", "offline"),
        ("", "--warm-start", "offline"),
        ("os.environ['WANDB_MODE'] = 'disabled'", "--no-warm-start", "disabled"),
    ],
)
def test_the_sweep_s_values_win_and_what_is_logged_is_heard(set_up, option, mode):
    (trial,) = run_file(TRAIN.format(set_up=set_up), option)
    assert [(step["val.loss"], step["epoch"]) for step in trial.history] == [(3, 0), (2, 1)]
    assert [trial.metrics[name] for name in "abc"] == [1, 2, 3] and f"mode {mode}" in trial.log
    kept = list(trial.directory.glob("wandb/offline-run-*/*.wandb"))
    assert len(kept) == (mode == "offline") and not Path("wandb").exists()


WATCHES_CONNECTIONS = """
    import os, select, socket, subprocess, sys
    server = socket.create_server(("127.0.0.1", 0))
    url = "http://127.0.0.1:%d" % server.getsockname()[1]
    names = "WANDB_BASE_URL WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL HTTP_PROXY HTTPS_PROXY"
    os.environ.update(dict.fromkeys(names.split(), url))
    if sys.argv[1:] == ["netrc"]:
        with open(os.path.expanduser("~/.netrc"), "w") as file:
            file.write("machine %s login user password %s" % (url[7:], "a" * 40))
    sweep = subprocess.Popen([sys.executable, "-m", "procpool_tune", "run", "s.yaml", "--path=out"])
    while sweep.poll() is None and not select.select([server], [], [], 0.05)[0]:
        pass
    print("connected" if select.select([server], [], [], 0)[0] else "silent")
    sweep.terminate()
    sweep.wait()
"""


@pytest.mark.parametrize(
    ("how", "env", "seen"),
    [
        ("", {}, "silent"),
        ("netrc", {}, "connected"),
        slow("netrc", {"WANDB_MODE": "offline"}, "silent"),
        slow("", {"WANDB_API_KEY": "a" * 40}, "connected"),
    ],
)
def test_nothing_is_sent_unless_the_user_has_logged_in(how, env, seen):
    write_script("import wandb; wandb.init(); wandb.log({'val.loss': 1})", "train.py")
    write_script(FILE, "s.yaml")
    assert run_confined(write_script(WATCHES_CONNECTIONS), how, **env).stdout.split()[-1] == seen
    assert seen == "connected" or losses(pt.load("out")[0]) == [1]


AGENT = """
    import wandb
    SCALE = 10

    def train():
        wandb.init(config=dict(x=99))
        for epoch in range(3):
            wandb.log({"val.loss": SCALE * wandb.config.x - epoch})

    wandb.login()
    sweep = dict(method="grid", metric=dict(name="val.loss"))
    sweep["parameters"] = dict(x=dict(values=(1, 2, 3)))
    sweep["early_terminate"] = dict(type="hyperband", min_iter=1)
    wandb.agent(wandb.sweep(sweep, project="mine"), train, count=2)
    print("after the agent")
"""


def test_a_script_that_starts_an_agent_runs_one_trial_for_a_sweep_file():
    (trial,) = run_file(AGENT)
    assert losses(trial) == [30, 29, 28] and "after the agent" not in trial.log


@pytest.mark.parametrize("options", [[], slow(["--max-trials-per-worker=9"])])
def test_from_wandb_runs_a_script_s_own_sweep(options):
    done = command_line(
        "from-wandb", "--path=out", "--max-workers=1", *options, write_script(AGENT)
    )
    assert list(map(losses, pt.load("out"))) == [[10, 9, 8], [20]]
    assert "after the agent" in done.stdout
    assert len(list(Path("out").glob("trials/*/wandb/offline-run-*"))) == 2


@pytest.mark.slow
def test_a_second_agent_continues_the_sweep():
    source = """
        import wandb
        train = lambda: wandb.init(mode="disabled").log(dict(loss=wandb.config.x))
        sweep = wandb.sweep(dict(metric=dict(name="loss"), parameters=dict(x=dict(min=0.0, max=1))))
        for _ in range(2):
            wandb.agent(sweep, function=train, count=2)
    """
    command_line("from-wandb", "--path=out", write_script(source))
    assert len({trial.metrics["loss"] for trial in pt.load("out")}) == 4


@pytest.mark.slow
def test_lightning_s_loggers_count_each_epoch_once():
    source = """
        import lightning, torch
        from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.ones(1))

            def training_step(self, batch):
                self.log("train", self.weight.sum())
                return self.weight.sum()

            def validation_step(self, batch):
                self.log("val.loss", 9.0 - self.current_epoch, batch_size=1)

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        loggers = [TensorBoardLogger("logs"), WandbLogger()]
        trainer = lightning.Trainer(max_epochs=3, logger=loggers, log_every_n_steps=1)
        trainer.fit(Model(), [1, 2], [1])
    """
    (trial,) = run_file(source)
    assert [(s["val.loss"], s["epoch"]) for s in trial.history] == [(9, 0), (8, 1), (7, 2)]
    assert list(trial.directory.glob("wandb/offline-run-*"))


@pytest.mark.slow
def test_transformers_logger_is_heard_under_torchrun():
    source = """
        import torch, transformers

        class Model(torch.nn.Linear):
            def forward(self, x, labels):
                return {"loss": (super().forward(x) - labels).square().mean()}

        data = [{"x": torch.ones(1), "labels": torch.zeros(1)}] * 4
        options = dict(num_train_epochs=2, eval_strategy="epoch", save_strategy="no", use_cpu=True)
        options["report_to"] = ["wandb", "tensorboard"]
        arguments = transformers.TrainingArguments("model", **options)
        transformers.Trainer(Model(1, 1), arguments, train_dataset=data, eval_dataset=data).train()
    """
    launch = "command: ['${interpreter}', -m, torch.distributed.run, --nproc-per-node=2, train.py]"
    (trial,) = run_file(source, file=FILE.replace("val.loss", "eval/loss") + launch)
    assert [step["train/epoch"] for step in trial.history] == [1, 2]
