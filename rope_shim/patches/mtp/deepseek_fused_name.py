"""Loads the two halves of the fused projection that DeepSeek's draft has and its loader lacks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rope_shim.core.swaps import Function, Target

FUSED, PARTS = "fused_qkv_a_proj", ("q_a_proj", "kv_a_proj_with_mqa")


def apply(target: Target) -> None:
    @target.wrap("DeepSeekMTP.load_weights")
    def with_fused(original: Function, draft: Any, weights: Iterable[Any]) -> Any:
        parameters, loaded = dict(draft.named_parameters()), set()

        def others() -> Iterator[Any]:
            for name, weight in weights:
                part = next((each for each in PARTS if f".{each}." in name), None)
                layer = target.module.get_spec_layer_idx_from_weight_name(draft.config, name)
                if part and layer is not None:
                    fused = draft._rewrite_spec_layer_name(layer, name).replace(part, FUSED)
                    if (parameter := parameters.get(fused)) is not None:
                        parameter.weight_loader(parameter, weight, PARTS.index(part))
                        loaded.add(fused)
                        target.acted(changes_keys=False)
                        continue
                yield name, weight

        return original(draft, others()) | loaded
