"""Ways to see a sweep. Each is made from its records, or from the state that they add up to."""
