"""What runs in a slot: the keeper, and the workers that it forks."""
