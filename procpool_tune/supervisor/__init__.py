"""The I/O around the core: the loop, signals, the searcher's thread, and resuming."""
