"""Programs as trials, and the files that describe their sweeps."""
