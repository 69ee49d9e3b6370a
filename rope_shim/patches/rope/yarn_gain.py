"""Makes YaRN's magnitude follow `attention_factor`, or `mscale` with `mscale_all_dim`.

These releases read only `attn_factor`, a multiplier, so the patch works out the one to give them.
"""

from __future__ import annotations

from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Target
from rope_shim.patches import releases, testbed
from rope_shim.patches.rope import examples
from rope_shim.patches.rope.calls import Call, on_get_rope
from rope_shim.probing import Finding
from rope_shim.rotary import reference, scaling


def apply(target: Target) -> None:
    constructor = target.module.YaRNScalingRotaryEmbedding.__init__
    if releases.accepts(constructor, "attention_factor"):
        raise StandDown("this build's YaRN already takes `attention_factor`")

    def amend(call: Call) -> None:
        spec = call.spec
        if spec.kind != "yarn":
            return
        if spec.get("attention_factor") is not None:
            wanted = scaling.gain(spec)
        elif spec.get("mscale") and spec.get("mscale_all_dim"):
            if not spec.get("apply_yarn_scaling", True):
                return  # the config has already said, in vLLM's own words, what it wants
            wanted = scaling.gain(spec) * spec.get("attn_factor", 1)
        else:
            return
        # Only where the config has the key: vllm-ascend's subclass may not take it.
        switch = {} if spec.get("apply_yarn_scaling", True) else {"apply_yarn_scaling": True}
        call.amend({"attn_factor": wanted / reference.yarn_gain(spec.factor), **switch})

    on_get_rope(target, amend)


@testbed.vllm_context()
def probe() -> Finding:
    specs = (
        examples.YARN.but(mscale=1.0, mscale_all_dim=1.0),
        examples.YARN.but(attention_factor=0.9),
    )
    return examples.worst(*(examples.measure(examples.build(spec), spec) for spec in specs))
