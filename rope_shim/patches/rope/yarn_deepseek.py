"""Makes the YaRN of DeepSeek-style models read `truncate` and `attention_factor`."""

from __future__ import annotations

import math

from rope_shim.core.swaps import Target
from rope_shim.patches import testbed
from rope_shim.patches.rope import deepseek_device, examples
from rope_shim.patches.rope.calls import Call, on_get_rope
from rope_shim.patches.rope.ramp import honour_truncate
from rope_shim.probing import Finding

KIND = "deepseek_yarn"


def apply(target: Target) -> None:
    on_get_rope(target, _amend)
    honour_truncate(target, KIND)


def _amend(call: Call) -> None:
    spec = call.spec
    wanted = spec.get("attention_factor")
    if spec.kind == KIND and wanted is not None and spec.factor > 1:
        # The one setting that every release reads. The model's softmax scale, which comes from
        # the config's own `mscale_all_dim`, is not affected.
        mscale = (wanted - 1) / (0.1 * math.log(spec.factor))
        call.amend({"mscale": mscale, "mscale_all_dim": 0, "attn_factor": 1})


@testbed.vllm_context()
def probe() -> Finding:
    specs = (
        deepseek_device.EXAMPLE.but(truncate=False),
        deepseek_device.EXAMPLE.but(attention_factor=0.9),
    )
    with deepseek_device.OnDefaultDevice():
        ropes = [examples.build(spec) for spec in specs]
    return examples.worst(*map(examples.measure, ropes, specs))
