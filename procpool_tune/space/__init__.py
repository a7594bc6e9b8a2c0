"""Search spaces, their points, and values as JSON. No I/O, and only light imports."""
