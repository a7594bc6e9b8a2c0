"""Gives a trial the state that `fn` would have at the line that calls `run`.

A worker is a new process, and does not run the script again. It repeats the script's imports, under
its own GPU mask, and is sent whatever those imports do not give it.

- capture/ runs in the caller. It works out what must be sent, and writes it as a job (job.py).
- load/ runs in a template or a worker. It repeats the imports, and unpickles the job.
- reset/ runs only in a worker that is reused. It undoes what a trial changed, or finds the reason
  to replace the worker.

The modules at this level serve both sides. No set of rules can carry every kind of state, so a case
that these do not cover should get a warning that names `rerun_script`, and not a new heuristic.
"""
