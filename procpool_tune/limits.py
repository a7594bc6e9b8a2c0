"""Sizes and times past which input is refused or cut. docs/details/limits.md lists them."""

NESTING = 32
"""The deepest that a space, a config or a report may nest."""
SPACE_NODES = 200_000
CONSTANT_VALUES = 100_000
REPORT_BYTES = 8 * 2**20
REPORT_VALUES = 100_000
REPORTS_PER_TRIAL = 10_000_000
LOG_HEAD_BYTES = 10 * 2**20
LOG_TAIL_BYTES = 64 * 2**10
ERROR_CHARACTERS = 20_000
LABEL_CHARACTERS = 200
METRIC_NAMES = 1_000
HELD_STEPS = 100_000
"""How many of a trial's logged steps are kept, while it may yet give its objective itself."""
CODE_FILE_BYTES = 4 * 2**20
"""How much of one of the user's files is read, to checksum or to search it."""
SWEEP_FILE_BYTES = 256 * 2**10
EXIT_SECONDS = 5.0
"""How long a worker's exit handlers may take."""


def shorten(text: str, limit: int) -> str:
    """Keep both ends of a long text, and mark the cut."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} [... {len(text) - 2 * half:,} characters truncated ...] {text[-half:]}"
