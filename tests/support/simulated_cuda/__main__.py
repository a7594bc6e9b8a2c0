"""Runs a command on simulated GPUs: python -m support.simulated_cuda COMMAND [ARGUMENT...]

The machine's folder is temporary. To keep its logs, or to let several commands share the same
GPUs, name a folder in SIMULATED_CUDA_FOLDER. The package's docstring lists the settings.
"""

import os
import signal
import subprocess
import sys
import tempfile

from . import FOLDER, Machine


def main(command):
    if not command or command[0] in ("-h", "--help"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="simulated-cuda-") as temporary:
        machine = Machine(os.environ.get(FOLDER) or temporary)
        process = subprocess.Popen(command, env=machine.environment())
        # A terminal sends Ctrl-C to the command as well, which still needs the folder as it stops.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
        status = process.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
