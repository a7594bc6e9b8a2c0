"""The backend that runs workers on a Ray cluster.

Ray only places the slots. Each is an actor (agent.py) with a local backend inside it, so a trial
has the same keeper, limits and clean-up as on one machine. pool.py is the supervisor's side, and
cluster.py works out what to ask Ray for. Only options.py can be imported without Ray.
"""
