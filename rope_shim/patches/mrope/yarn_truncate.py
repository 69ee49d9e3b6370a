"""Gives MRoPE the `truncate` setting that the YaRN code it borrows has come to read."""

from __future__ import annotations

from typing import Any

from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target
from rope_shim.patches import releases, testbed
from rope_shim.patches.mrope import yarn_example
from rope_shim.probing import Finding, defect_if_raises


def apply(target: Target) -> None:
    if releases.accepts(target.module.MRotaryEmbedding.__init__, "truncate"):
        raise StandDown("this build's MRoPE already takes `truncate`")

    @target.wrap("MRotaryEmbedding.__init__")
    def take_truncate(
        original: Function, rope: Any, *args: Any, truncate: bool = True, **kwargs: Any
    ) -> None:
        rope.truncate = truncate
        original(rope, *args, **kwargs)


@testbed.vllm_context()
def probe() -> Finding:
    yarn_example.require_native_yarn()
    with defect_if_raises(AttributeError, TypeError):
        yarn_example.build()
        yarn_example.build(truncate=False)
    return Finding.check(True, "builds, with and without `truncate`")
