"""Tells an error that a rope caused in vLLM from one that only stops the comparison."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rope_shim.checking.result import NotCompared
from rope_shim.core.errors import describe, describe_whole

# Not this package's name, nor that of a whole model such as `bert_with_rope`.
_ABOUT_A_ROPE = re.compile(r"(?<![a-z])(?<!with_)m?rope(?![_-]shim|r)|rotary|yarn", re.IGNORECASE)
_ABOUT_THE_MACHINE = re.compile(
    r"\b(cuda|rocm|cpu|gpu|platform|device|kernels?|backends?|capability|triton|memory)\b|_C\b|"
    r"_OpNamespace|tokenizer|supported dtypes",
    re.IGNORECASE,
)


class RopeFailure(Exception):
    """vLLM raised, and on account of the rope or its settings."""

    def __init__(self, error: Exception) -> None:
        super().__init__(cause_of(error))
        self.out_of_range = bool(
            re.search("(?<!list )(?<!tuple )index.* out of (range|bounds)", str(error))
        )


def cause_of(error: Exception) -> str:
    details = getattr(error, "errors", None)  # pydantic's first line only counts them
    if callable(details):
        error = details()[0].get("ctx", {}).get("error", error)
    return describe(error)[:300]


def is_this_machines(error: Exception) -> bool:
    """Whether it may only be for want of the server's device, kernels or tokenizer."""
    is_a_lack = isinstance(error, (ImportError, MemoryError, OSError))
    said = re.sub(r"\S*/\S*", "", describe_whole(error))  # a path may hold any word
    return is_a_lack or "triton" in type(error).__module__ or bool(_ABOUT_THE_MACHINE.search(said))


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
        is_missing = isinstance(error, ImportError) or "triton" in type(error).__module__
        if any(map(_ABOUT_A_ROPE.search, said)) and not is_missing:
            raise RopeFailure(error) from error
        raise NotCompared(f"vLLM could not {step} here: {cause_of(error)}") from error
