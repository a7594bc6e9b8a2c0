"""A sweep's folder: the journal, its lock, logs and checkpoints."""
