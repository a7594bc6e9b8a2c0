"""Ray Tune's names, translated onto `procpool_tune.run`. docs/from-ray.md says what differs.

In place of `from ray import tune`: `from procpool_tune.integrations.ray_tune import tune`.
"""

from . import tune

__all__ = ["tune"]
