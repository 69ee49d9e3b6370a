"""Reads a null `beta_fast` as YaRN's default."""

from rope_shim.compat.get_rope import Call, on_get_rope
from rope_shim.core.swaps import Target
from rope_shim.probing import Finding, defect_if_raises, in_vllm


def apply(target: Target) -> None:
    on_get_rope(target, _amend)


def _amend(call: Call) -> None:
    if call.spec.settings.get("beta_fast", 32) is None:
        call.amend({"beta_fast": 32})
        call.acted(changes_keys=False)  # stock crashes, so it has no keys to differ from


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import ropes

    spec = ropes.YARN.but(beta_fast=None)
    with defect_if_raises(TypeError):
        rope = ropes.build(spec)
    return ropes.measure(rope, spec)
