"""Makes a worker into what the caller was at the line that calls `run`."""
