"""Makes LongRoPE's magnitude follow `attention_factor`, or else `factor`."""

from __future__ import annotations

from rope_shim.core.swaps import Target
from rope_shim.patches import testbed
from rope_shim.patches.rope import examples
from rope_shim.patches.rope.calls import Call, on_get_rope
from rope_shim.probing import Finding
from rope_shim.rotary import scaling


def apply(target: Target) -> None:
    on_get_rope(target, _amend)


def _amend(call: Call) -> None:
    spec = call.spec
    if spec.kind != "longrope":
        return
    wanted = scaling.gain(spec)
    if wanted != scaling.gain(spec.but(attention_factor=None, factor=None)):
        call.amend({name: spec.get(name, wanted) for name in ("short_mscale", "long_mscale")})


@testbed.vllm_context()
def probe() -> Finding:
    short = examples.LONGROPE.trained
    specs = examples.LONGROPE.but(attention_factor=1.0), examples.LONGROPE.but(factor=16.0)
    with examples.serving(short):
        ropes = [examples.build(spec) for spec in specs]
    return examples.worst(*(examples.measure(*pair, short) for pair in zip(ropes, specs)))
