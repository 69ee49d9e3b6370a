"""Makes the YaRN of DeepSeek-style models read `truncate` and `attention_factor`."""

from __future__ import annotations

from rope_shim.compat.get_rope import Call
from rope_shim.core.swaps import Target
from rope_shim.patches.rope._ramp import honour_truncate
from rope_shim.probing import Finding, in_vllm

KIND = "deepseek_yarn"


def apply(target: Target) -> None:
    honour_truncate(target, KIND, _amend)


def _amend(call: Call) -> None:
    spec = call.spec
    wanted = spec.get("attention_factor")
    if spec.kind == KIND and wanted is not None and spec.factor > 1:
        call.set_gain(wanted)


@in_vllm()
def probe() -> Finding:
    from rope_shim.patches.rope import deepseek_device
    from rope_shim.probing.fixtures import ropes

    specs = (
        ropes.DEEPSEEK.but(truncate=False),
        ropes.DEEPSEEK.but(attention_factor=0.9),
    )
    with deepseek_device.OnDefaultDevice():
        built = [ropes.build(spec) for spec in specs]
    return ropes.worst(*map(ropes.measure, built, specs))
