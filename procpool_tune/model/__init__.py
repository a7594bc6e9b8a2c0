"""The data that every other part shares: a sweep's records and state, and the core's messages.

Nothing here does I/O. Workers import this package as they start, so its imports must stay light.
"""
