"""Bayesian optimisation with a Gaussian process, for `search="gp"`. Start at searcher.py."""
