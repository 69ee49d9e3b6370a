"""Numbers a prompt that is given as embeddings, which has no tokens for a builder to read."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.media._prompts import TEXT


def apply(target: Target) -> None:
    def as_text(original: Function, runner: Any, request: Any) -> None:
        embeddings = getattr(request, "prompt_embeds", None)
        if request.prompt_token_ids is not None or embeddings is None:
            original(runner, request)
            return
        target.acted(changes_keys=False)
        request.prompt_token_ids = [TEXT] * len(embeddings)
        try:
            original(runner, request)
        finally:
            request.prompt_token_ids = None

    for name in ("_init_mrope_positions", "_init_xdrope_positions"):
        if hasattr(target.module.GPUModelRunner, name):
            target.wrap(f"GPUModelRunner.{name}")(as_text)
