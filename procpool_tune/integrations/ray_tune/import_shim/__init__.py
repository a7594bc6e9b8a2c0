"""With this folder first on `sys.path`, `import ray` gives the translation of Ray Tune.

Put nothing else here, since any module in this folder would hide a user's module of the same name.
"""
