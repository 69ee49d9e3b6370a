"""What the probes of this folder share: small ropes, and a way to run and measure them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from rope_shim.patches import releases, testbed
from rope_shim.probing import Finding, NotApplicable
from rope_shim.rotary import reference, scaling
from rope_shim.rotary.scaling import TRAINED, Spec

YARN = Spec(64, 2048, {"rope_type": "yarn", "factor": 8.0, TRAINED: 256})
LONGROPE = Spec(
    16,
    256,
    {
        "rope_type": "longrope",
        TRAINED: 64,
        "short_factor": [1 + pair / 8 for pair in range(8)],
        "long_factor": [2.0 + pair for pair in range(8)],
    },
)


def build(spec: Spec) -> Any:
    from vllm.platforms import current_platform

    # Some ropes build on the platform's device, which has no name where vLLM found none.
    with testbed.replaced(current_platform, "device_type", testbed.device().type):
        return testbed.make_rope(
            spec.head_size, spec.max_position, dict(spec.settings), neox=spec.neox
        )


def turn(rope: Any, positions: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    """Gives `[tokens, heads, head size]` queries to a rope in the shape that it expects."""
    per_head = any(each.__name__.startswith("Deepseek") for each in type(rope).__mro__)
    shaped = query if per_head else query.flatten(1)
    return rope(positions, shaped.clone(), shaped.clone())[0].reshape(query.shape)


def error(rope: Any, spec: Spec, positions: torch.Tensor, length: int) -> float:
    query = testbed.noise(positions.shape[-1], 2, spec.head_size)
    want = scaling.rotate(spec, query, positions, length)
    return reference.relative_error(turn(rope, positions, query), want)


def measure(rope: Any, spec: Spec, length: int = 0) -> Finding:
    length = length or spec.max_position
    return Finding.measured(error(rope, spec, testbed.spread_positions(length, 16), length))


def worst(*findings: Finding) -> Finding:
    return max(findings, key=lambda each: (each.outcome == "wrong", each.error or 0))


@contextmanager
def serving(max_model_len: int) -> Iterator[None]:
    """As if the server had been started with this `--max-model-len`."""
    from vllm.config import get_current_vllm_config

    model_config = SimpleNamespace(max_model_len=max_model_len)
    with testbed.replaced(get_current_vllm_config(), "model_config", model_config):
        yield


@contextmanager
def uncompiled(vllm_config: Any, model_config: Any) -> Iterator[None]:
    """Lets a model be built for `model_config` without being prepared for torch.compile."""
    compilation = vllm_config.compilation_config
    switch = "mode" if hasattr(compilation, "mode") else "level"
    no_compiling = testbed.replaced(compilation, switch, 0)
    with no_compiling, testbed.replaced(vllm_config, "model_config", model_config):
        yield


def rope_class(name: str) -> Any:
    if not hasattr(releases.rotary_module(), name):
        raise NotApplicable(f"this release has no {name}")
    return getattr(releases.rotary_module(), name)


class _Stop(Exception):
    pass


def rope_of(module: ModuleType, class_name: str, *args: Any, **kwargs: Any) -> Any:
    """Runs an attention layer's real constructor as far as its rope, with no weights."""
    ropes, get_rope = [], vars(module)["get_rope"]

    def stop_after(*args: Any, **kwargs: Any) -> None:
        ropes.append(get_rope(*args, **kwargs))
        raise _Stop

    stubs = {
        "get_rope": stop_after,
        "get_tensor_model_parallel_world_size": lambda: 1,
        "QKVParallelLinear": torch.nn.Identity,
        "RowParallelLinear": torch.nn.Identity,
    }
    with ExitStack() as stack:
        for name, stub in stubs.items():
            stack.enter_context(testbed.replaced(module, name, stub))
        try:
            getattr(module, class_name)(*args, **kwargs)
        except _Stop:
            return ropes[0]
    raise NotApplicable(f"{class_name} does not call get_rope")


def llama_variant(module: ModuleType, cls: Any, vllm_config: Any, head_size: int) -> Any:
    """Runs the real constructor of a Llama subclass over three layers that hold only a rope."""
    config = SimpleNamespace(rope_parameters={})

    def three_layers(model: Any, **_: Any) -> None:
        torch.nn.Module.__init__(model)
        settings = {**config.rope_parameters}
        settings.setdefault("partial_rotary_factor", getattr(config, "partial_rotary_factor", 1))
        rope = releases.get_rope(head_size, 256, settings, neox=True, dtype=torch.float32)
        attention = SimpleNamespace(rotary_emb=rope, o_proj=SimpleNamespace())
        model.model = SimpleNamespace(layers=[SimpleNamespace(self_attn=attention)] * 3)

    stub = testbed.replaced(vars(module)["LlamaForCausalLM"], "__init__", three_layers)
    with stub, uncompiled(vllm_config, SimpleNamespace(hf_config=config)):
        return cls(vllm_config=vllm_config).model.layers[0].self_attn.rotary_emb
