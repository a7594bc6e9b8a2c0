import argparse
import sys

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=1)
args = parser.parse_args(["--epochs", "7"])
best = 0


def train(config):
    global best
    args.epochs += config["x"]
    best += args.epochs
    return args.epochs, best, sys.argv[1:]
