"""Gives vllm-ascend's YaRN the attribute that its `forward` reads when a draft calls it."""

from __future__ import annotations

from typing import Any

from rope_shim.compat import serving
from rope_shim.core.swaps import Function, Target
from rope_shim.probing import Finding, NotApplicable


def apply(target: Target) -> None:
    @target.wrap("AscendYaRNRotaryEmbedding.__init__")
    def with_flag(original: Function, rope: Any, *args: Any, **kwargs: Any) -> None:
        original(rope, *args, **kwargs)
        if not hasattr(rope, "use_mtp"):
            rope.use_mtp = getattr(serving.speculative_config(), "method", None) == "mtp"
            if serving.is_speculating():
                target.acted(changes_keys=False, rope=rope)


def probe() -> Finding:
    from rope_shim.compat.signatures import mentions
    from rope_shim.probing.fixtures import ascend, ropes

    with ascend.fresh_worker(speculating=True) as ops:
        if not hasattr(ops, "AscendYaRNRotaryEmbedding"):
            raise NotApplicable("this vllm-ascend has no YaRN class")
        rope = ascend.yarn(ops, ropes.YARN)
    is_read = mentions(ops.AscendRotaryEmbedding.forward_oot, "use_mtp")
    is_missing = is_read and not hasattr(rope, "use_mtp")
    return Finding.check(
        not is_missing, f"`use_mtp` is {'missing' if is_missing else 'not missed'}"
    )
