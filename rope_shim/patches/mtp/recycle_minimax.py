"""Gives later draft steps of MiniMax-M3 the normed state, as NVIDIA's and AMD's code does."""

from __future__ import annotations

import importlib
from typing import Any

from rope_shim.core.packages import locate
from rope_shim.core.swaps import Function, Target
from rope_shim.patches._acts import acts_when_built
from rope_shim.probing import Finding, NotApplicable, in_vllm

LAYER = "MiniMaxM3MultiTokenPredictorLayer"


def apply(target: Target) -> None:
    @target.wrap(f"{LAYER}.forward")
    def normed(original: Function, layer: Any, *args: Any, **kwargs: Any) -> Any:
        return layer.final_layernorm(original(layer, *args, **kwargs))

    @target.wrap("MiniMaxM3MTP.compute_logits")
    def not_again(
        original: Function, draft: Any, hidden_states: Any, spec_step_idx: int = 0
    ) -> Any:
        return draft.logits_processor(draft.lm_head, hidden_states)

    acts_when_built(target, LAYER)


@in_vllm()
def probe() -> Finding:
    import torch

    from rope_shim.probing import reference
    from rope_shim.probing.fixtures import testbed

    if not locate(name := "vllm.models.minimax_m3.nvidia.mtp"):
        raise NotApplicable("this release has no MiniMax-M3")
    try:
        module = importlib.import_module(name)
    except AttributeError:
        raise NotApplicable("this release's MiniMax-M3 needs its compiled kernels") from None
    layer = testbed.hollow(
        getattr(module, LAYER),
        enorm=torch.nn.Identity(),
        hnorm=torch.nn.Identity(),
        eh_proj=lambda both: (both[:, 16:], None),
        transformer_layer=lambda *, hidden_states, **_: (hidden_states.clone(), hidden_states),
        final_layernorm=lambda state: state / state.norm(dim=-1, keepdim=True),
    )
    state = testbed.noise(4, 16)
    carried = layer.forward(None, torch.arange(1, 5), state, testbed.noise(4, 16, seed=1))
    want = state.double() / state.double().norm(dim=-1, keepdim=True)
    return Finding.measured(reference.relative_error(carried, want))
