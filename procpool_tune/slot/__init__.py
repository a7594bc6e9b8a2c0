"""What runs in a slot, and what its processes share with the supervisor."""
