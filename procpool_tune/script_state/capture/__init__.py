"""What the caller packs for its workers: the function, and the state that it runs in."""
