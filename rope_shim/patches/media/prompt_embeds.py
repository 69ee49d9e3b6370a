"""Numbers a prompt that is given as embeddings, which has no tokens for a builder to read."""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    @target.wrap("GPUModelRunner._init_mrope_positions")
    def as_text(original: Function, runner: Any, request: Any) -> None:
        embeddings = getattr(request, "prompt_embeds", None)
        if request.prompt_token_ids is not None or embeddings is None:
            original(runner, request)
            return
        target.acted(changes_keys=False)  # stock has no keys for this prompt
        request.mrope_positions = torch.arange(len(embeddings), device="cpu").repeat(3, 1)
        request.mrope_position_delta = 0
