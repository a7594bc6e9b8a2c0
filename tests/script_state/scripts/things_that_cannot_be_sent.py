import socket
import sqlite3
import tempfile
import threading

from project import settings

lock = threading.Lock()
database = sqlite3.connect(":memory:")
ends = socket.socketpair()
numbers = (n for n in range(3))
scratch = tempfile.TemporaryDirectory()
settings.LATE = database


def unused():
    return lock, database


def train(config):
    return settings.EPOCHS * config["x"]
