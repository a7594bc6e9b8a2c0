"""Decides which config each trial gets.

proposer.py is the entry point. It combines the plan (plan.py: the grid, the given points and random
draws) with a searcher, which is an algorithm that learns from results. To add a searcher, subclass
`Searcher` from base.py and give it a name in registry.py.
"""
