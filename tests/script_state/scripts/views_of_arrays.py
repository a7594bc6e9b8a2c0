import numpy as np

rollout = np.zeros((4, 3))
flat, last_rows = rollout.reshape(-1), rollout[::-1][:2, 1:]
np.arange(1000, dtype=np.uint16).tofile("tokens.bin")
tokens = np.memmap("tokens.bin", np.uint16, "r", offset=2)
held_out = tokens[-3:]
table = np.zeros(500)
cells = [table[n : n + 1] for n in range(500)]


def train(config):
    table[:] += config["x"]
    assert sum(cell[0] for cell in cells) == table.sum()
    rollout[-1] += config["x"]
    return flat.tolist(), last_rows.tolist(), held_out.tolist(), tokens.flags.writeable
