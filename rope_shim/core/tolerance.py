"""What happens after a fault that stock vLLM would have served through."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rope_shim.core.errors import Refusal, describe, printable
from rope_shim.core.log import logger
from rope_shim.core.settings import STRICT, Settings


def warn_or_refuse(cause: str, instead: str) -> None:
    """`instead` says what the server does about it. Only strict mode stops the server."""
    if Settings.read().strict:
        raise Refusal(f"rope-shim ({STRICT} is set): {printable(cause)}")
    logger.warning("%s. %s", cause, instead)


@contextmanager
def harmless(purpose: str) -> Iterator[None]:
    """For reporting, whose failure must not touch the server even in strict mode."""
    try:
        yield
    except Exception as error:
        logger.warning("cannot %s: %s", purpose, describe(error))
        logger.debug("traceback", exc_info=True)


@contextmanager
def tolerated(patch_id: str, purpose: str) -> Iterator[None]:
    """For a fix that meets input which it does not understand, and vLLM perhaps does."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        cause = f"{patch_id} cannot {purpose}: {describe(error)}"
        warn_or_refuse(cause, "vLLM goes on as it would without the patch")
