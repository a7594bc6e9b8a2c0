"""Answers `import ray`, and replaces itself in `sys.modules` with the translation's `ray`."""

from procpool_tune.integrations.ray_tune import modules

modules.install()
