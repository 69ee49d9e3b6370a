"""Seeded weights under which attention is sharp and decides the output. Nothing else adds to it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from rope_shim.checking.logprobs.plan import prompt
from rope_shim.checking.read.spellings import Json
from rope_shim.checking.scores import in_transformers, layers
from rope_shim.checking.scores.in_transformers import WAY_OUT
from rope_shim.checking.scores.layers import SILENT, TOWER
from rope_shim.harness.stubs import replaced

_SCORES, _LOGITS = 2.5, 2.0  # their standard deviations
_MOST_IN_TOWERS = 100_000_000
_QUERY_NORM = re.compile(r"q(uery)?(_a)?_(layer)?norm")


def build(document: Json) -> Any:
    """The model in transformers. Every weight is exact in bfloat16, and the same in any process."""
    whole = in_transformers.build(document, fused_attention=True)
    towers = [each for name, each in whole.named_parameters() if _is_towers(name)]
    if sum(each.numel() for each in towers) > _MOST_IN_TOWERS:
        for weight in towers:  # such a one is never run, and only an old vLLM asks for it
            weight.data = torch.empty(0)
    layers.require_small(whole.parameters())
    model = getattr(whole, "thinker", whole)
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    # A head that shares the embedding needs it small.
    is_tied = head is not None and head.weight is embedding.weight
    size = _LOGITS / embedding.weight.shape[1] ** 0.5 if is_tied else 1
    sharpness: dict[str, float] = {}
    for path, module in whole.named_modules():
        is_tower = _is_towers(path)
        if type(module).__name__.endswith(("Attention", "MLA")):
            sharpness.update(_sharpness(path, module))
        for name, weight in module.named_parameters(path, recurse=False):
            if not weight.numel():
                continue
            noise = in_transformers.seeded_noise(name, weight.shape)
            gain, offset = sharpness.get(path, 1), 0
            if SILENT.search(name) and not is_tower:
                gain = 0
            elif "norm" in type(module).__name__.lower() and name.endswith("weight"):
                # With these signs, a shared head does not just favour the token it was given.
                noise, offset = noise.sign() + noise / 10, int(adds_one(module))
            elif weight.ndim < 2:
                noise = noise / 10 + name.endswith(("weight", "scale", "scalar"))
            elif module is embedding:
                gain = size
            elif module is head:
                noise = embedding.weight if is_tied else noise * _LOGITS / noise.shape[1] ** 0.5
            else:
                noise /= noise[0].numel() ** 0.5
            weight.data = (noise * gain - offset).bfloat16().float()
    whole.requires_grad_(False)
    with in_transformers.or_not_compared("run the model"):
        _level(model)
    return whole


def _is_towers(name: str) -> bool:
    return bool(TOWER.search(name)) and "lm_head" not in name


def _level(model: Any) -> None:
    """Has the layers together add about as much as the embedding. More would amplify rounding."""
    ways_out = [
        module
        for path, module in model.named_modules()
        if WAY_OUT.search(f"{path}.") and not (TOWER.search(path) or SILENT.search(path))
    ]
    ids = torch.tensor([prompt(512)])
    due = model.get_input_embeddings()(ids).std() * 2 / max(len(ways_out), 1)

    def scale(module: Any, _: Any, output: torch.Tensor) -> torch.Tensor:
        gain = (due / output.std()).log2().round().exp2()  # which leaves the weights exact
        for each in module.parameters():
            each.mul_(gain)
        return output * gain

    with ExitStack() as stack, without_silent_parts(model):
        for each in ways_out:
            stack.enter_context(each.register_forward_hook(scale))
        model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False)


@contextmanager
def without_silent_parts(model: Any) -> Iterator[None]:
    """A recurrent block's weights are zeros, and it is slow to find that out."""

    def nothing(*args: Any, hidden_states: Any = None, **_: Any) -> torch.Tensor:
        return torch.zeros_like(args[0] if args else hidden_states)

    with ExitStack() as stack:
        for path, module in model.named_modules():
            if path.endswith((".mamba", ".linear_attn")):
                stack.enter_context(replaced(module, "forward", nothing))
        yield


def _sharpness(path: str, attention: Any) -> dict[str, float]:
    """By module, the gain that brings the scores to their size."""
    sizes = (getattr(attention, each, 0) for each in ("qk_head_dim", "head_dim", "head_size"))
    if not (head := next(filter(None, sizes), 0)):
        return {}
    scale = getattr(attention, "scaling", None) or head**-0.5
    gain = _SCORES / (scale * head**0.5)
    parts = {
        f"{path}.{k}": each for k, each in attention.named_children() if list(each.parameters())
    }
    if norms := [name for name in parts if _QUERY_NORM.search(name)]:
        return {norms[0]: gain}
    return {name: gain**0.5 for name in parts if not WAY_OUT.search(f"{name}.")}


def adds_one(norm: Any) -> bool:
    """Gemma's and Qwen3.5's norms multiply by one more than their weight."""
    for each in norm.parameters():
        each.data = torch.zeros_like(each)
    with suppress(Exception):
        return bool(norm(in_transformers.seeded_noise("", (1, *norm.weight.shape))).any())
    return False
