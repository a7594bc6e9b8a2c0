"""Replaces itself with the translation's `ray`."""

from procpool_tune.integrations.ray_tune import modules

modules.install()
