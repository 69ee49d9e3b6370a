"""What one run of one probe found."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

from rope_shim.core.errors import NotApplicable, describe
from rope_shim.core.patch import Patch

RIGHT, WRONG, ABSENT, CRASHED, HUNG = "right", "wrong", "absent", "crashed", "hung"
HAS_NO_PROBE = "the patch has no probe"
LIMIT = 5e-3  # ten times the noise of float32 angles at position 32,000


@dataclass(frozen=True)
class Finding:
    outcome: str
    error: float | None = None
    detail: str = ""

    @classmethod
    def measured(cls, error: float, limit: float = LIMIT, detail: str = "") -> Finding:
        if not math.isfinite(error):
            return cls(WRONG, None, detail or "the result has the wrong shape or is not finite")
        return cls(RIGHT if error <= limit else WRONG, error, detail)

    @classmethod
    def check(cls, right: bool, detail: str) -> Finding:
        return cls(RIGHT if right else WRONG, None, detail)

    def as_json(self) -> dict[str, Any]:
        return {"outcome": self.outcome, "error": self.error, "detail": self.detail}


class _Defect(Exception):
    pass


@contextmanager
def defect_if_raises(*kinds: type[Exception]) -> Iterator[None]:
    """Marks the crash that a patch cures. Any other exception means that the probe broke."""
    try:
        yield
    except kinds as error:
        raise _Defect(describe(error)) from error


Probe = Callable[[], Finding]


def in_vllm(custom_ops: str = "none") -> Callable[[Probe], Probe]:
    """Lets a probe build ropes and layers. With "all" they take the device's kernels."""

    def decorate(probe: Probe) -> Probe:
        @functools.wraps(probe)
        def in_context() -> Finding:
            # A private patch has its probe beside its fix, so a server runs the decorator.
            from rope_shim.harness import stubs, vendors, world

            with world.vllm_context(custom_ops), vendors.with_vllms_defaults():  # noqa: SIM117
                with world.as_only_rank(), stubs.without_kernels():
                    return probe()

        return in_context

    return decorate


def probe_of(patch: Patch) -> Probe:
    """A private patch brings its own. Ours lie apart, so that no server loads them."""
    if not patch.is_shipped:
        if not hasattr(module := patch.load(), "probe"):
            raise NotApplicable(HAS_NO_PROBE)
        return cast(Probe, module.probe)
    prefix, name = patch.module.split(".")[-2:]
    return cast(Probe, getattr(importlib.import_module(f"rope_shim.probing.probes.{prefix}"), name))


def run_probe(patch: Patch) -> Finding:
    try:
        finding = probe_of(patch)()
        if not isinstance(finding, Finding):
            raise TypeError(f"probe() returned {type(finding).__name__}, not a Finding")
    except NotApplicable as reason:
        return Finding(ABSENT, detail=str(reason))
    except _Defect as defect:
        return Finding(WRONG, detail=str(defect))
    except Exception as error:
        return Finding(CRASHED, detail=describe(error))
    return finding
