"""Makes YaRN read `attn_factor` again, as a multiplier of its magnitude."""

from __future__ import annotations

from rope_shim.core.swaps import Target
from rope_shim.patches import testbed
from rope_shim.patches.rope import examples
from rope_shim.patches.rope.calls import Call, on_get_rope
from rope_shim.probing import Finding
from rope_shim.rotary import reference, scaling


def apply(target: Target) -> None:
    on_get_rope(target, _amend)


def _amend(call: Call) -> None:
    spec = call.spec
    multiplier = spec.get("attn_factor")
    if spec.kind == "yarn" and multiplier is not None and spec.get("attention_factor") is None:
        usual = scaling.gain(spec) if spec.get("apply_yarn_scaling", True) else 1
        call.amend({"attention_factor": usual * multiplier})


@testbed.vllm_context()
def probe() -> Finding:
    cancelling = examples.YARN.but(attn_factor=1 / reference.yarn_gain(examples.YARN.factor))
    return examples.measure(examples.build(cancelling), examples.YARN.but(attention_factor=1.0))
