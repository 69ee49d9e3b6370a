"""Gives GLM-4 a rope over half of each head, with interleaved pairs.

`GlmForCausalLM` halves the width of one shared rope once per layer, and not its table.
`Glm4Attention`, new in 0.8.4, halves the width twice and pairs the wrong dimensions.
"""

from __future__ import annotations

from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from rope_shim.compat import features
from rope_shim.compat.context import holding
from rope_shim.compat.get_rope import Call, Phase, cached_ropes, on_get_rope, private_cache
from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.probing import Finding, NotApplicable

SHARE = "partial_rotary_factor"

_share: ContextVar[float | None] = ContextVar("GLM's rotary share", default=None)


def apply(target: Target) -> None:
    on_get_rope(target, _amend, Phase.MODEL)


def apply_to_glm(target: Target) -> None:
    target.wrap("GlmForCausalLM.__init__")(_build_model)


def apply_to_glm4(target: Target) -> None:
    target.wrap("Glm4Attention.__init__")(_build_attention)


def _amend(call: Call) -> None:
    if share := _share.get():
        call.amend(rotary_dim=call.spec.head_size, partial_rotary_factor=share, is_neox_style=False)


def _build_attention(original: Function, *args: Any, **kwargs: Any) -> None:
    config = arguments(original, *args, **kwargs)["config"]
    with holding(_share, getattr(config, SHARE, 0.5)):
        original(*args, **kwargs)


def _build_model(original: Function, model: Any, *, vllm_config: Any, **kwargs: Any) -> None:
    with private_cache(), holding(_share, getattr(vllm_config.model_config.hf_config, SHARE, 0.5)):
        original(model, vllm_config=vllm_config, **kwargs)
        for rope in cached_ropes().values():
            rope.rotary_dim = rope.cos_sin_cache.shape[-1]


def probe() -> Finding:
    from rope_shim.probing.fixtures import constructors, ropes, testbed
    from rope_shim.probing.reference.scaling import Spec

    spec = Spec(32, 256, {SHARE: 0.5}, neox=False)
    with testbed.vllm_context() as vllm_config, private_cache():
        if features.get_rope_takes_rope_parameters():
            raise NotApplicable("this release sets GLM's width through its config")
        glm = testbed.model_module("glm")
        built = [constructors.llama_variant(glm, glm.GlmForCausalLM, vllm_config, spec.head_size)]
        if testbed.has_model("glm4"):
            sizes = {"hidden_size": 64, "num_heads": 2, "num_kv_heads": 2, "max_position": 256}
            glm4 = testbed.model_module("glm4")
            built.append(constructors.rope_of(glm4, "Glm4Attention", SimpleNamespace(), **sizes))
        if narrow := [rope.rotary_dim for rope in built if rope.rotary_dim != spec.width]:
            return Finding.check(False, f"{narrow[0]} dimensions turn, not {spec.width}")
        return ropes.worst(*(ropes.measure(rope, spec) for rope in built))
