"""Counts the ops that some code dispatches: how a probe judges speed without a clock."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode


@contextmanager
def count_ops() -> Iterator[Counter[str]]:
    """By name, leaving out views, which move no data."""
    counts: Counter[str] = Counter()

    class Counting(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if not op.is_view:
                counts[op.overloadpacket.__name__] += 1
            return op(*args, **(kwargs or {}))

    with Counting():
        yield counts
