"""Changes the shim's settings inside a process that is already patched."""

import contextlib
import os
from unittest import mock

from rope_shim.bootstrap import activate


@contextlib.contextmanager
def switched(**variables):
    try:
        with mock.patch.dict(os.environ, variables):
            activate()
            yield
    finally:
        activate()
