"""The draft that the MTP probes share: vLLM's own classes around tiny parts.

The real decoder block, head and embedding need a KV cache and a process group.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from rope_shim.patches import releases, testbed
from rope_shim.probing import Finding
from rope_shim.rotary import reference

WIDTH, TOKENS, FIRST_LAYER = 16, 4, 3


class Norm(nn.Module):  # type: ignore[misc]
    """An RMS norm whose uneven gain makes a second application show."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(0.5, 2.0, WIDTH))

    def forward(self, states: torch.Tensor, residual: torch.Tensor | None = None) -> Any:
        total = states if residual is None else states + residual
        result = total * total.square().mean(-1, keepdim=True).add(1e-6).rsqrt() * self.weight
        return result if residual is None else (result, total)


class Block(nn.Module):  # type: ignore[misc]
    """Depends on the positions, so that wrong ones show."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, positions: torch.Tensor, hidden_states: torch.Tensor, **kwargs: Any) -> Any:
        times = positions[0] if positions.ndim == 2 else positions
        return (hidden_states + times[:, None]).sin(), hidden_states


class DeepSeekBlock(Block):
    use_sequence_parallel_moe = False


class Head(nn.Identity):  # type: ignore[misc]
    """As head and logits processor, makes the logits the very state that the head was given."""

    def forward(self, *args: Any) -> Any:
        return args[1]


def _linear(inputs: int, outputs: int, **kwargs: Any) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


_PARTS: dict[str, Any] = {
    "RMSNorm": Norm,
    "ColumnParallelLinear": _linear,
    "LogitsProcessor": Head,
    "ParallelLMHead": Head,
    "VocabParallelEmbedding": Head,
    "DeepseekV2DecoderLayer": DeepSeekBlock,
    "Exaone4DecoderLayer": Block,
    "Glm4DecoderLayer": Block,
    "Glm4MoeDecoderLayer": Block,
    "Glm4MoeLiteDecoderLayer": Block,
    "OpenPanguDecoderLayer": Block,
    "get_pp_group": lambda: SimpleNamespace(is_first_rank=True, is_last_rank=True),
}


@contextmanager
def tiny_parts(**more: Any) -> Iterator[None]:
    """Covers every loaded MTP module, as families inherit from one another."""
    parts = {**_PARTS, **more}
    paths = [
        each for each in list(sys.modules) if each.endswith("mtp") and each.startswith("vllm.")
    ]
    spaces = [vars(sys.modules[path]) for path in paths]
    real = [{name: space[name] for name in parts if name in space} for space in spaces]
    try:
        for space, names in zip(spaces, real):
            space.update({name: parts[name] for name in names})
        yield
    finally:
        for space, originals in zip(spaces, real):
            space.update(originals)


def settings(*, layers: int = 1, description: Any = None, checkpoint: str = "") -> Any:
    """What the draft's constructors read of a VllmConfig."""
    sizes = SimpleNamespace(
        model_type="glm_moe_dsa",
        hidden_size=WIDTH,
        vocab_size=WIDTH,
        rms_norm_eps=1e-6,
        num_hidden_layers=FIRST_LAYER,
        num_nextn_predict_layers=layers,
        n_routed_experts=0,
    )
    sizes.text_config = sizes
    model = SimpleNamespace(hf_config=sizes, hf_text_config=sizes, model=checkpoint, revision=None)
    if description is None and not checkpoint:
        description = {"is_rot_used": False}
    return SimpleNamespace(
        model_config=model,
        speculative_config=SimpleNamespace(draft_model_config=model, target_model_config=model),
        quant_config=SimpleNamespace(quant_description=description),
        load_config=SimpleNamespace(load_format="auto"),
        parallel_config=SimpleNamespace(enable_eplb=False),
        compilation_config=SimpleNamespace(mode=0),
        cache_config=None,
        lora_config=None,
    )


def build(predictor_class: Any, vllm_config: Any = None, **parts: Any) -> Any:
    """A predictor, which holds the MTP layers, with seeded weights."""
    with tiny_parts(**parts), torch.random.fork_rng(devices=[]):
        predictor = predictor_class(vllm_config=vllm_config or settings(), prefix="model")
    for seed, weight in enumerate(predictor.parameters()):
        if weight.ndim == 2:
            weight.data = testbed.noise(*weight.shape, seed=10 + seed) / WIDTH**0.5
    return predictor


def hollow_deepseek(model_class: Any, vllm_config: Any, **attributes: Any) -> Any:
    """A target or a draft with all that `load_weights` reads, in any release."""
    return testbed.hollow(
        model_class,
        config=vllm_config.model_config.hf_config,
        quant_config=None,
        use_mha=False,
        num_redundant_experts=0,
        is_fused_shared_expert_enabled=False,
        fused_shared_expert_layers=(),
        **attributes,
    )


def inputs(start: int = 1) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Positions, embeddings and the previous hidden state."""
    positions = torch.arange(start, start + TOKENS, device=testbed.device())
    return positions, testbed.noise(TOKENS, WIDTH, seed=1), testbed.noise(TOKENS, WIDTH, seed=2)


def draft_step(
    predictor: Any, positions: Any, embeddings: Any, previous: Any, step: int = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits, and the state that the proposer would carry to the next step."""
    legacy: dict[str, Any] = {}
    if releases.accepts(predictor.forward, "kv_caches"):
        legacy = {"kv_caches": [None] * (step + 1), "attn_metadata": None}
    output = predictor(
        input_ids=None,
        positions=positions,
        previous_hidden_states=previous,
        inputs_embeds=embeddings.clone(),
        spec_step_idx=step,
        **legacy,
    )
    for_logits, carried = output if isinstance(output, tuple) else (output, output)
    metadata = [None] if releases.accepts(predictor.compute_logits, "sampling_metadata") else []
    return predictor.compute_logits(for_logits, *metadata, spec_step_idx=step), carried


def normed(states: torch.Tensor) -> torch.Tensor:
    """`Norm` in float64."""
    states = states.cpu().double()
    gain = torch.linspace(0.5, 2.0, WIDTH, dtype=torch.float64, device="cpu")
    return states / (states.square().mean(-1, keepdim=True) + 1e-6).sqrt() * gain


def block_output(projection: Any, positions: Any, embeddings: Any, previous: Any) -> torch.Tensor:
    """An MTP layer up to its final norm, in float64, with nothing masked."""
    joined = torch.cat((normed(embeddings), normed(previous)), dim=-1)
    states: torch.Tensor = joined @ projection.weight.cpu().double().T
    return states + (states + positions.cpu()[:, None]).sin()


def expected(predictor: Any, *given: torch.Tensor, step: int = 0) -> torch.Tensor:
    """What both the head and the next step should be given."""
    return normed(block_output(predictor.layers[str(FIRST_LAYER + step)].eh_proj, *given))


def measure(*pairs: tuple[torch.Tensor, torch.Tensor]) -> Finding:
    """The worst of several (got, want) pairs."""
    return Finding.measured(max(reference.relative_error(*pair) for pair in pairs))
