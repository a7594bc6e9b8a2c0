"""A pytest plugin for `make test-pythons`, which installs only the `test` extra.

That run deselects the tests marked `needs_extras`. But pytest must import a file to see its marks,
and a file that imports an optional dependency at its top would fail there. So this plugin looks for
the mark in the file's text instead. `pytest.importorskip` would be shorter, but with it a missing
dependency would not fail the main run.
"""

import re

MARKS_WHOLE_FILE = re.compile(r"^pytestmark = .*\bneeds_extras\b", re.MULTILINE)


def pytest_ignore_collect(collection_path):
    if collection_path.match("test_*.py") and MARKS_WHOLE_FILE.search(collection_path.read_text()):
        return True
    # False would overrule pytest's own reasons to ignore a path, such as --ignore.
    return None
