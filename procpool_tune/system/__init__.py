"""Operating-system and device mechanisms, one to a file. Linux-only calls stay in here."""
