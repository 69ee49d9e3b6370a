"""Takes the scaling off Gemma 3n's sliding layers, which have a base of their own."""

from __future__ import annotations

from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.swaps import Target
from rope_shim.patches.config import _parsed
from rope_shim.patches.config._settings import LOCAL, scaling_of
from rope_shim.probing import Finding, NotApplicable, in_vllm


def apply(target: Target) -> None:
    on_get_rope(target, _unscale, Phase.MODEL)


def _unscale(call: Call) -> None:
    if call.spec.kind == "default" or not call.caller or call.caller.layer_type != LOCAL:
        return
    if not call.caller.is_one_of("Gemma3nAttention"):
        return
    config = call.caller.config
    if getattr(config, "rope_local_base_freq", None) and not scaling_of(
        _parsed.read(config)[LOCAL]
    ):
        call.set_scaling({})


@in_vllm()
def probe() -> Finding:
    from rope_shim.compat import features
    from rope_shim.probing.fixtures import layers, ropes
    from rope_shim.probing.reference.scaling import Spec

    if features.transformers_has_rope_parameters():
        raise NotApplicable("transformers 5 gives each layer type its own settings")
    more = {"rope_local_base_freq": 10000, "layer_types": [LOCAL] * 2, "sliding_window": 16}
    config = layers.config(ropes.YARN, attention_bias=False, num_kv_shared_layers=0, **more)
    return ropes.measure(
        layers.build("gemma3n", "Gemma3nAttention", config).rotary_emb, Spec(64, 2048)
    )
