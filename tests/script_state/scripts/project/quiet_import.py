import os
from unittest import mock

with mock.patch.dict(os.environ, VERBOSITY="0"):
    LEVEL = os.environ["VERBOSITY"]
