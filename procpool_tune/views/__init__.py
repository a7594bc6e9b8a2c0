"""Ways to see a sweep. Each is made from the journal's records and nothing else."""
