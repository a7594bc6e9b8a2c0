import argparse
import dataclasses
import os
import threading
import uuid

OPTIONS = {"lr": 0.5, "layers": [8, 8], "optimizer": {"name": "sgd"}}
EPOCHS = 100
TAGS = {"base"}
MODE = os.environ.get("PROJECT_MODE", "default")
RUN_ID = uuid.uuid4().hex
LOCK = threading.Lock()
ARGS = argparse.Namespace(width=16)
LATE = None


@dataclasses.dataclass
class Training:
    batch: int = 32
    schedule: list = dataclasses.field(default_factory=list)


TRAINING = Training()


class Defaults:
    momentum = 0.9
