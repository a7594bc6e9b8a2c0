"""A sweep's state, its records, and the messages of its core. No I/O, and only light imports."""
