"""The processes that run trials, and the functions that a trial calls.

The supervisor is the process that called `run`. Each slot has a keeper, a worker and, usually, a
template:

    +------------------------------------------------------------------------+
    | supervisor                                            backends/slot.py |
    +------------------------------------------------------------------------+
       | StartWorker    ^ Exited           | Assignment     ^ Ready
       | KillWorker     |                  | Answer         | Reported
       v                |                  | claim tokens   | Finished
    +-------------------------------+      |                | stdout, stderr
    | keeper       keeper/keeper.py |      |                |
    +-------------------------------+      |                |
       | fork           ^ Forked   :       |                |
       | StartWorker    | Reaped   :       |                |
       v                |          :       |                |
    +-----------------------+      : reads deadlines from   |
    | template              |      : shared memory, and     |
    |    keeper/template.py |      : sends SIGKILL          |
    +-----------------------+      :       |                |
       | fork                      :       |                |
       v                           v       v                |
    +------------------------------------------------------------------------+
    | worker                                                       runner.py |
    +------------------------------------------------------------------------+

The keeper is a new interpreter, and runs none of the user's code. It can therefore always kill a
worker that has passed a limit, with all that the worker started. The template does the script's
imports once, and runs no trial, so each of its forks is clean and starts in about a millisecond.
Where forking after the imports is unsafe there is no template, and the keeper forks the worker.
The worker calls the user's function. It talks straight to the supervisor, over sockets that the
supervisor made and sent along with `StartWorker`.

wire.py lists the messages, and shared_state.py the fields of the shared memory. A trial's calls,
such as `report`, enter through trial_api.py and leave through connection.py.
"""
