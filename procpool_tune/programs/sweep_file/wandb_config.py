"""Gives a trial's config to W&B's client.

This is the only part of the package for sweep files that runs in workers, so it imports no YAML.
"""

import json
import re

from ...model.command_line import Values
from ...model.macros import save_for_trial
from ...worker.program_site.procpool_tune_hooks import WANDB_CONFIG_VARIABLE

_FLOAT_WITH_NO_POINT = re.compile(r'("(?:[^"\\]|\\.)*")|(?<![\d.])(\d+)(e[-+]\d+)')


def wandb_variables(values: Values) -> dict[str, str]:
    """Write the config to a file, and return the variable that points W&B's client to it.

    Many scripts ignore their arguments and read `wandb.config`, which the client fills from that
    file.
    """
    entries = {name: {"value": value} for name, value in values.config.items()}
    # W&B reads the file as YAML 1.1, in which 1e-05 is text.
    text = _FLOAT_WITH_NO_POINT.sub(
        lambda match: match[1] or f"{match[2]}.0{match[3]}", json.dumps(entries, ensure_ascii=False)
    )
    return {WANDB_CONFIG_VARIABLE: save_for_trial(values, "wandb_config.yaml", text)}
