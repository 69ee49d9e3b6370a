"""Makes YaRN read `truncate`."""

from __future__ import annotations

from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Target
from rope_shim.patches import releases, testbed
from rope_shim.patches.rope import examples
from rope_shim.patches.rope.calls import on_get_rope
from rope_shim.patches.rope.ramp import honour_truncate
from rope_shim.probing import Finding


def apply(target: Target) -> None:
    if releases.accepts(target.module.YaRNScalingRotaryEmbedding.__init__, "truncate"):
        raise StandDown("this build's YaRN already takes `truncate`")
    on_get_rope(target)
    honour_truncate(target, "yarn")


@testbed.vllm_context()
def probe() -> Finding:
    spec = examples.YARN.but(truncate=False)
    return examples.measure(examples.build(spec), spec)
