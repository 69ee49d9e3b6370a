"""Refuses an MRoPE model on a runner that has no code for it.

Such a runner passes `[batch, tokens]` positions, whose first three rows MRoPE takes for its axes.
"""

from __future__ import annotations

from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from rope_shim.compat.gaudi import runner_builds_mrope_positions
from rope_shim.core.errors import ShimError, StandDown
from rope_shim.core.packages import locate
from rope_shim.core.swaps import Function, Target
from rope_shim.probing import Finding, NotApplicable

_SUPPORTED = "this HPU runner builds MRoPE positions"


def apply(target: Target) -> None:
    if runner_builds_mrope_positions(target.module):
        raise StandDown(_SUPPORTED)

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


def probe() -> Finding:
    from rope_shim.probing.fixtures import testbed

    if not locate("vllm.worker.hpu_model_runner"):
        raise NotApplicable("this vLLM has no HPU runner of its own")
    from vllm.worker import hpu_model_runner

    if runner_builds_mrope_positions(hpu_model_runner):
        raise NotApplicable(_SUPPORTED)

    class Accepted(Exception):
        """Stops the real constructor at its first line, before it claims a device."""

    def stop(*args: Any, **kwargs: Any) -> None:
        raise Accepted

    config = SimpleNamespace(model_config=SimpleNamespace(model="a model", uses_mrope=True))
    with testbed.replaced(hpu_model_runner.ModelRunnerBase, "__init__", stop), suppress(Accepted):
        try:
            hpu_model_runner.HPUModelRunner(vllm_config=config)
        except ShimError:
            return Finding.check(True, "an MRoPE model is refused")
    return Finding.check(False, "an MRoPE model is accepted, and would get wrong positions")
