"""The shim's logger. It writes to stderr, or through vLLM's logging if the user has set that up."""

from __future__ import annotations

import contextlib
import io
import logging
import os
import sys

from rope_shim.core.errors import printable

_VLLM_CONFIG = "VLLM_LOGGING_CONFIG_PATH"
_outlet = logging.getLogger("rope_shim")  # a host that adds a handler to this gets a copy


class _Handler(logging.Handler):
    """Logging must never change what the host does, its exit code included."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self._early: list[logging.LogRecord] = []  # said before vLLM had read its config

    def handle(self, record: logging.LogRecord) -> bool:
        """Takes no lock, since the host's handlers may import."""
        with contextlib.suppress(Exception):  # a daemon may have no stderr, or a closed one
            record.msg, record.args = printable(record.getMessage()), None
            for listener in _outlet.handlers:
                if record.levelno >= listener.level:
                    listener.handle(record)
            if host := _configured_logger():
                waiting, self._early = [*self._early, record], []
                for each in waiting:
                    host.log(each.levelno, "rope-shim: %s", each.msg, exc_info=each.exc_info)
                return True
            if os.environ.get(_VLLM_CONFIG) and len(self._early) < 100:
                self._early.append(record)
            lines = self.format(record).split("\n")  # a traceback has several
            _write_to_stderr("".join(f"{printable(line)}\n" for line in lines))
        return True


def _configured_logger() -> logging.Logger | None:
    """Not under vLLM's default config, which writes to the host's stdout."""
    flags = getattr(sys.modules.get("vllm.logger"), "_last_configured_logging_config", None)
    by_flag = (
        getattr(flags, "pylogging_config_file", "") or getattr(flags, "formatter", "") == "json"
    )
    if "vllm.logger" not in sys.modules or not (by_flag or os.environ.get(_VLLM_CONFIG)):
        return None
    host = logging.getLogger("vllm.rope_shim")
    return host if host.hasHandlers() and not host.disabled else None


def _write_to_stderr(text: str) -> None:
    """Goes round the buffer: Python exits with 120 if that holds what it cannot write."""
    stream = sys.stderr  # hosts replace it after start-up
    if isinstance(stream, io.TextIOWrapper):
        with contextlib.suppress(io.UnsupportedOperation):  # it has no file behind it
            os.write(stream.fileno(), text.encode(stream.encoding, "backslashreplace"))
            return
    stream.write(text)
    stream.flush()


# Built directly, so that a host's dictConfig cannot disable it as an "existing logger".
logger = logging.Logger("rope_shim")
_handler = _Handler()
_handler.setFormatter(logging.Formatter("rope-shim[%(process)d] %(levelname)s %(message)s"))
logger.addHandler(_handler)


def set_level(level: int) -> None:
    _handler.setLevel(level)
