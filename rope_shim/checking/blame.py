"""Tells an error that a rope caused in vLLM from one that only stops the comparison."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rope_shim.checking.result import NotCompared
from rope_shim.core.errors import describe

_ABOUT_A_ROPE = re.compile(r"(?<![a-z])m?rope(?!_shim|-shim|r)|rotary|yarn", re.IGNORECASE)


class RopeFailure(Exception):
    """vLLM raised, and on account of the rope or its settings."""

    def __init__(self, error: Exception) -> None:
        super().__init__(cause_of(error))
        self.out_of_range = bool(re.search("out of (range|bounds)", str(error)))


def cause_of(error: Exception) -> str:
    details = getattr(error, "errors", None)  # pydantic's first line only counts them
    if callable(details):
        error = details()[0].get("ctx", {}).get("error", error)
    return describe(error)[:300]


@contextmanager
def blamed(step: str) -> Iterator[None]:
    """Turns an error into `RopeFailure` or `NotCompared`, by where it arose and what it says."""
    try:
        yield
    except (RopeFailure, NotCompared):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if "rope_shim" not in Path(frame.filename).parts]
        places = [f"{'/'.join(Path(each.filename).parts[-2:])} {each.name}" for each in theirs]
        said = [cause_of(error), *places, *(frame.line or "" for frame in theirs[-1:])]
        is_this_machines = isinstance(error, ImportError) or "triton" in type(error).__module__
        if any(map(_ABOUT_A_ROPE.search, said)) and not is_this_machines:
            raise RopeFailure(error) from error
        raise NotCompared(f"vLLM could not {step} here: {cause_of(error)}") from error
