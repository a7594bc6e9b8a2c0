"""Decides how long each trial runs.

base.py has the interface. The schedulers are in successive_halving.py (ASHA and Hyperband),
median.py and pbt.py, and the rules for the `stop` argument are in stop_rules.py. core/scheduling.py
calls them all.
"""
