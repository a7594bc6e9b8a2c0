"""The vocabulary that every other layer shares. No I/O, and only light imports."""
