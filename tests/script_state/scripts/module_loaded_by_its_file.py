import importlib.util
import sys
from pathlib import Path

Path("configs").mkdir(exist_ok=True)
Path("configs/small.py").write_text("WIDTH = 1\ndef width():\n    return WIDTH\n")
spec = importlib.util.spec_from_file_location("chosen", Path("configs/small.py").absolute())
chosen = sys.modules["chosen"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(chosen)
chosen.WIDTH = 8
unlisted = importlib.util.module_from_spec(spec)
spec.loader.exec_module(unlisted)


def train(config):
    chosen.WIDTH += config["x"]
    unlisted.WIDTH *= config["x"]
    return chosen.width(), unlisted.width()
