"""Refuses an MRoPE model on a runner that has no code for it.

Such a runner passes `[batch, tokens]` positions, whose first three rows MRoPE takes for its axes.
"""

from __future__ import annotations

from typing import Any

from rope_shim.compat.gaudi import runner_builds_mrope_positions
from rope_shim.core.errors import ShimError, StandDown
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    if runner_builds_mrope_positions(target.module):
        raise StandDown("this HPU runner builds MRoPE positions")

    @target.wrap("HPUModelRunnerBase.__init__")
    def refusing(original: Function, runner: Any, vllm_config: Any, *a: Any, **k: Any) -> None:
        if getattr(vllm_config.model_config, "uses_mrope", False):
            target.acted(changes_keys=False)
            raise ShimError(
                f"rope-shim: {vllm_config.model_config.model} uses MRoPE, and this vLLM's HPU "
                "runner cannot build its positions, so the output would be wrong. Use vllm-gaudi, "
                "or Habana's fork from 1.21. ROPE_SHIM_DISABLE=gaudi.mrope-refused loads it anyway"
            )
        original(runner, vllm_config, *a, **k)
