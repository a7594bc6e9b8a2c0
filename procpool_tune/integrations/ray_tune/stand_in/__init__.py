"""With this folder first on `sys.path`, `import ray` gives the translation."""
