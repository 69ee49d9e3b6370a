"""Gives 0.7.3's decoder a precomputed cos/sin tensor as `rotary_emb`, and `forward_common`.

MRoPE's rows depend on where the images are, so they are gathered on the host and passed in.
"""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.compat.signatures import arguments
from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    if hasattr(target.module.DecoderOnlyWrapper, "forward_common"):
        raise StandDown("this build's wrapper passes a tensor already")
    target.add("DecoderOnlyWrapper.forward_common", forward_common)

    @target.wrap("DecoderOnlyModel.forward")
    def taking_a_tensor(original: Function, *args: Any, **kwargs: Any) -> Any:
        given = arguments(original, *args, **kwargs)
        rows = given["rotary_emb"]
        if isinstance(rows, torch.Tensor):
            if rows.ndim != 5:
                raise ValueError(
                    "rotary_emb must stack cos and sin as [2, batch, 1, tokens, head_dim], "
                    f"but its shape is {list(rows.shape)}"
                )
            target.acted(changes_keys=False)  # this runs only while a model is exported
            given["rotary_emb"] = lambda *_: (rows[0], rows[1])
        return original(**given)

    @target.wrap("slice_and_unsqueeze_cos_sin")
    def unless_gathered(original: Function, cos: Any, sin: Any, *args: Any, **kwargs: Any) -> Any:
        return (cos, sin) if cos.ndim == 4 else original(cos, sin, *args, **kwargs)


def forward_common(
    wrapper: Any,
    input_ids_or_inputs_embeds: torch.Tensor,
    cache_position: torch.Tensor,
    attention_mask: torch.Tensor | None,
    query_position: torch.Tensor | None,
    block_tables: torch.Tensor,
    rotary_emb: Any,
    *past_key_values: torch.Tensor,
) -> Any:
    """The part of `forward` that a subclass with other inputs shares. The signature is 0.7.4's."""
    inputs, layers = input_ids_or_inputs_embeds, wrapper.num_hidden_layers
    if inputs.ndim not in (2, 3):
        raise NotImplementedError(f"expected 2-D ids or 3-D embeddings, not {inputs.ndim}-D")
    if len(past_key_values) != 2 * layers:
        raise ValueError(f"{layers} layers need {2 * layers} caches, not {len(past_key_values)}")
    return wrapper.causal_lm(
        **{"input_ids" if inputs.ndim == 2 else "inputs_embeds": inputs},
        attention_mask=attention_mask,
        cache_position=cache_position,
        query_position=query_position,
        past_key_values=list(zip(past_key_values[::2], past_key_values[1::2])),
        rotary_emb=rotary_emb,
        block_tables=block_tables,
    )
