"""The shim's logger. It writes to stderr and leaves the host's logging alone."""

from __future__ import annotations

import logging
import sys


class _CurrentStderr(logging.Handler):
    """Looks the stream up for each line, since hosts replace it after start-up."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except (AttributeError, OSError, ValueError):
            pass  # a daemon may have no stderr, or a closed one


# Built directly, so that a host's dictConfig cannot disable it as an "existing logger".
logger = logging.Logger("rope_shim")
_handler = _CurrentStderr(logging.INFO)
_handler.setFormatter(logging.Formatter("rope-shim[%(process)d] %(levelname)s %(message)s"))
logger.addHandler(_handler)


def set_level(level: int) -> None:
    _handler.setLevel(level)
