"""Tells quantisers that Qwen3-Next's draft fuses gate and up, where it says up and down."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target

FUSED, PARTS = "gate_up_proj", ["gate_proj", "up_proj"]


def apply(target: Target) -> None:
    mapping = target.module.Qwen3NextMTP.packed_modules_mapping
    target.assign("Qwen3NextMTP.packed_modules_mapping", {**mapping, FUSED: PARTS})

    @target.wrap("Qwen3NextMTP.__init__")
    def noted(original: Function, draft: Any, *, vllm_config: Any, **kwargs: Any) -> None:
        original(draft, vllm_config=vllm_config, **kwargs)
        if vllm_config.quant_config is not None:
            target.acted(changes_keys=False)
