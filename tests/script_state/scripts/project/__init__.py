"""The user's own modules, for the scripts beside this folder."""
