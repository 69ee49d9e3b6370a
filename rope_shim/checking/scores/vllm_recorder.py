"""Records what each attention layer of a vLLM model is given, and silences the other blocks."""

from __future__ import annotations

import re
import sys
from typing import Any

import torch

from rope_shim.checking.causes.layer import Layer
from rope_shim.checking.scores import layers
from rope_shim.checking.scores.layers import SILENT, Layers
from rope_shim.core.swaps import Function
from rope_shim.harness.stubs import replaced

_RETURN_A_PAIR = ("FalconMLP", "FalconH1SSMDecoderLayer", "ZayaSparseMoeBlock")
_QUANTISER = "per_token_group_quant_fp8"


class _Seen(Exception):
    """Ends an indexer's `forward`, once its query and key have been turned."""


class Recorder:
    """Rewires a model that `stubs.without_kernels` built. Each pass then fills `layers`."""

    def __init__(self, model: Any) -> None:
        self.layers: Layers = {}
        self.positions = torch.zeros(0)
        self.silenced: list[str] = []
        apart = getattr(model, "attention_instances", {})  # as the Transformers back end has them
        for path, module in (
            *model.named_modules(),
            *((str(n), each) for n, each in apart.items()),
        ):
            if "given" in vars(module):
                module.forward = self._attention(module.given, module.given.get("prefix") or path)
            elif type(module).__name__ == "Indexer":
                module.forward = self._indexer(module, path)
            elif _is_silent(path, module):
                pairs = type(module).__name__ in _RETURN_A_PAIR
                module.forward = (lambda *a, **k: (_nothing(*a, **k), None)) if pairs else _nothing
                self.silenced.append(f"{path}.")
            elif hasattr(module, "quant_method"):
                module.cpu_linear = torch.nn.functional.linear

    def _attention(self, given: dict[str, Any], path: str) -> Function:
        name, heads = layers.layer_name(path), given["num_heads"]

        def plain(query: Any, key: Any, *_: Any, output: Any = None, **__: Any) -> Any:
            query = query.reshape(len(query), heads, -1)
            if shared := given.get("kv_sharing_target_layer_name"):
                key = self.layers[layers.layer_name(shared)].key
            key = key.reshape(len(query), -1, query.shape[-1])
            self.layers[name] = Layer(query.clone(), key.clone(), given["scale"])
            return query.new_zeros(len(query), heads * (given.get("head_size_v") or key.shape[-1]))

        def latent(query: Any, compressed: Any, turned: Any, *_: Any, **options: Any) -> Any:
            tokens, still = len(query), given["qk_nope_head_dim"]
            turned = turned.reshape(tokens, 1, -1)
            if given.get("rotary_emb"):  # before 0.9 the back end projects and turns the query
                query = given["q_proj"](query)[0].view(tokens, heads, -1)
                query[..., still:], turned = given["rotary_emb"](
                    self.positions, query[..., still:].contiguous(), turned
                )
            key = given["kv_b_proj"](compressed)[0].view(tokens, heads, -1)[..., :still]
            key = torch.cat((key, turned.expand(-1, heads, -1)), dim=-1)
            self.layers[name] = Layer(query.reshape(key.shape).clone(), key, given["scale"])
            return query.new_zeros(options["output_shape"])

        return latent if given.get("kv_b_proj") else plain

    def _indexer(self, indexer: Any, path: str) -> Function:
        forward = indexer.forward

        def quantise(query: Any, *_: Any, **__: Any) -> None:
            key = sys._getframe(1).f_locals["k"]  # it goes nowhere else but into a kernel
            key = key.reshape(-1, 1, query.shape[-1])
            query = query.reshape(len(key), -1, query.shape[-1])
            self.layers[layers.layer_name(path)] = Layer(query, key, 1.0)
            raise _Seen

        def until_quantised(*args: Any, **kwargs: Any) -> None:
            with replaced(sys.modules[type(indexer).__module__], _QUANTISER, quantise):
                try:
                    forward(*args, **kwargs)
                except _Seen:
                    return

        return until_quantised


def _is_silent(path: str, module: Any) -> bool:
    is_other = re.search("Linear|Mamba|Delta|SSM|MLP", type(module).__name__)
    is_block = SILENT.search(path) or (path.endswith(("self_attn", "mixer")) and is_other)
    return bool(is_block) and not any("given" in vars(each) for each in module.modules())


def _nothing(*args: Any, **kwargs: Any) -> Any:
    """Some blocks return their output, and some write it into an argument."""
    states = [each for each in (*args, *kwargs.values()) if torch.is_tensor(each)]
    states = [each for each in states if each.is_floating_point()]
    if (
        output := kwargs.get("output", args[1] if len(args) == len(states) == 2 else None)
    ) is not None:
        output.zero_()
    return torch.zeros_like(states[0])
