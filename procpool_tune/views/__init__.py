"""Ways to see a sweep: the live display, summaries, tables, the report, TensorBoard, callbacks.

Each is made from the journal's records, or from the state that they add up to, and none changes the
sweep. Configs, metric names and errors come from users' code, so every view keeps them as plain
text: see text.py. Those that follow a running sweep implement `View`, in base.py.
"""
