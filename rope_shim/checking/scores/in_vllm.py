"""Runs a miniature through vLLM's own config parser, constructor, weight loader and `forward`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from rope_shim.checking.blame import blamed
from rope_shim.checking.causes.layer import on_axes
from rope_shim.checking.result import NotCompared
from rope_shim.checking.scores import layers
from rope_shim.checking.scores.layers import VLLMS_TOWER, Layers
from rope_shim.checking.scores.vllm_recorder import Recorder
from rope_shim.checking.table.transformers_rope import TransformersRope
from rope_shim.compat.get_rope import private_cache
from rope_shim.compat.signatures import accepted
from rope_shim.harness import models, stubs, vendors
from rope_shim.harness.sampled_tables import LARGE, SampledTables
from rope_shim.patches.rope.backend_batch_leak import ByRequest

# By model type, where transformers saves a weight under another name than vLLM's loader knows.
_RENAMED = {
    "olmo_hybrid": {
        "attention_layer_norm": "input_layernorm",
        "feedforward_layer_norm": "post_attention_layernorm",
    },
    "qianfan_ocr": {".encoder.layers.": ".layers."},
    "voxtral": {"language_model.": ""},
}


class VllmModel:
    """One model, as the patches that are on at the moment make it."""

    def __init__(self, vllm_config: Any, model_config: Any, positions: Sequence[int]) -> None:
        self._vllm_config, self._positions = vllm_config, positions
        self.model_config = model_config
        self.ropes: list[Any] = []  # those of the language model, even if its constructor stops

    def build(self) -> None:
        try:
            self._build(towers=False)
        except NotCompared:
            if not self.model_config.is_multimodal_model:
                raise
            self._build(towers=True)  # the constructor may ask a tower for its sizes

    def build_with_towers(self) -> None:
        """Their attention is real, since torch alone can do it."""
        self._build(towers=True, kept=stubs.TOWERS_ATTENTION)

    def _build(self, towers: bool, kept: Sequence[str] = ()) -> None:
        def collect(parent: Any, name: str, child: Any) -> None:
            if _is_rope(child) and not VLLMS_TOWER.search(type(parent).__name__.lower()):
                self.ropes += [child] if child not in self.ropes else []

        self._vllm_config.compilation_config.static_forward_context.clear()
        sampled = SampledTables(self._positions) if self._is_long() else nullcontext()
        collecting = torch.nn.modules.module.register_module_module_registration_hook(collect)
        with collecting, blamed("build the model"), self.current(), private_cache(), sampled:
            self.model = models.build_model(
                self._vllm_config, self.model_config, towers=towers, kept=kept
            )
        held = (
            module for path, module in self.model.named_modules() if not VLLMS_TOWER.search(path)
        )
        self.ropes = list(filter(_is_rope, held))  # some constructors make a trial model first
        for rope in self.ropes:
            vendors.off_device(rope)

    def load(self, weights: Mapping[str, torch.Tensor]) -> None:
        """What the loader does not fill stays NaN, so that it cannot pass for a result."""
        self._recorder = Recorder(self.model)
        used = [
            weight
            for name, weight in self.model.named_parameters()
            if not (VLLMS_TOWER.search(name) or name.startswith(tuple(self._recorder.silenced)))
        ]
        layers.require_small(used)
        for weight in filter(torch.is_floating_point, used):
            weight.data.fill_(torch.nan)
        weights = renamed(weights, self.model_config.hf_config.model_type)
        with blamed("load the weights"), self.current():
            self.model.load_weights(iter(weights.items()))

    def run(self, *, control: bool = False) -> Layers:
        from vllm.forward_context import set_forward_context

        tokens, config, stack = len(self._positions), self._vllm_config, ExitStack()
        axes = getattr(self.model_config, "mrope_num_dims", 3) * self.model_config.uses_mrope
        axes = (
            max((len(getattr(r, "mrope_section", None) or ()) for r in self.ropes), default=0)
            or axes
        )
        where = on_axes(self._positions, axes) * (not control)
        self._recorder.layers, self._recorder.positions = {}, where
        offered: dict[str, Any] = dict.fromkeys(("intermediate_tensors", "inputs_embeds"))
        offered.update(kv_caches=[None] * 1024, attn_metadata=None)  # before 0.8
        for rope in self.ropes:  # the cures of a leak would take each gap for a new request
            if hasattr(rope, "_request_marks"):
                stack.callback(setattr, rope, "_request_marks", rope._request_marks)
                rope._request_marks = None
            if isinstance(vars(rope).get("forward"), ByRequest):
                stack.enter_context(stubs.replaced(rope, "forward", rope.forward.forward))
        stack.enter_context(stubs.interpreted_maths())
        with stack, blamed("run the model"), self.current(), set_forward_context(None, config):
            self.model.forward(
                input_ids=layers.token_ids(tokens),
                positions=where,
                **accepted(self.model.forward, offered),
            )
        return self._recorder.layers

    @contextmanager
    def current(self) -> Iterator[None]:
        from vllm.config import set_current_vllm_config

        config = self._vllm_config
        with set_current_vllm_config(config), models.uncompiled(config, self.model_config):
            yield

    def _is_long(self) -> bool:
        configured = getattr(self.model_config.hf_text_config, "max_position_embeddings", None)
        return max(self._positions[-1], configured or LARGE + 1) > LARGE


def _is_rope(module: Any) -> bool:
    tables = ("cos_sin_cache", "long_short_cos_sin_cache")
    return any(hasattr(module, name) for name in tables) or TransformersRope.fits(module)


def renamed(weights: Mapping[str, torch.Tensor], model_type: str) -> dict[str, torch.Tensor]:
    for saved, known in _RENAMED.get(model_type, {}).items():
        weights = {name.replace(saved, known): each for name, each in weights.items()}
    return dict(weights)


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    from safetensors.torch import load_file

    return dict(load_file(folder / "model.safetensors"))
