"""Runs in a template or a worker, and loads what capture/ has packed. Start at loader.py."""
