"""`search="gp"`: a Gaussian process on numpy and scipy, which reads learning curves."""
