"""Runs a miniature through vLLM's own config parser, constructor, weight loader and `forward`."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from rope_shim.checking import observation, recorder
from rope_shim.checking.config import Json
from rope_shim.checking.observation import TOWER, Layers, NotCompared
from rope_shim.checking.sampled_tables import LARGE, SampledTables
from rope_shim.checking.transformers_rope import TransformersRope
from rope_shim.compat.get_rope import private_cache
from rope_shim.compat.signatures import accepted
from rope_shim.core.errors import describe
from rope_shim.probing.fixtures import configs, constructors, vendors, world

_ABOUT_A_ROPE = re.compile(r"(?<![a-z])m?rope(?!_shim|-shim|r)|rotary|yarn", re.IGNORECASE)
# By model type, where transformers saves a weight under another name than vLLM's loader knows.
_RENAMED = {
    "olmo_hybrid": {
        "attention_layer_norm": "input_layernorm",
        "feedforward_layer_norm": "post_attention_layernorm",
    },
    "qianfan_ocr": {".encoder.layers.": ".layers."},
    "voxtral": {"language_model.": ""},
}


class RopeFailure(Exception):
    """vLLM raised, and on account of the rope or its settings."""

    def __init__(self, error: Exception) -> None:
        super().__init__(cause_of(error))
        self.out_of_range = bool(re.search("out of (range|bounds)", str(error)))


def cause_of(error: Exception) -> str:
    details = getattr(error, "errors", None)  # pydantic's first line only counts them
    if callable(details):
        error = details()[0].get("ctx", {}).get("error", error)
    return describe(error)[:300]


@contextmanager
def blamed(step: str) -> Iterator[None]:
    """Turns an error into `RopeFailure` or `NotCompared`, by where it arose and what it says."""
    try:
        yield
    except (RopeFailure, NotCompared):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if "rope_shim" not in Path(frame.filename).parts]
        places = [f"{'/'.join(Path(each.filename).parts[-2:])} {each.name}" for each in theirs]
        said = [cause_of(error), *places, *(frame.line or "" for frame in theirs[-1:])]
        is_this_machines = isinstance(error, ImportError) or "triton" in type(error).__module__
        if any(map(_ABOUT_A_ROPE.search, said)) and not is_this_machines:
            raise RopeFailure(error) from error
        raise NotCompared(f"vLLM could not {step} here: {cause_of(error)}") from error


def parse(document: Json, folder: Path, name: str = "config.json", **options: Any) -> Any:
    _make_known(document.get("model_type"))
    return configs.parse_in(folder, document, name, **options)


def _make_known(model_type: Any) -> None:
    """A plain config class stands in for one that comes with the model's remote code."""
    from transformers import CONFIG_MAPPING, AutoConfig, PretrainedConfig
    from vllm.transformers_utils.config import _CONFIG_REGISTRY

    if isinstance(model_type, str) and model_type not in {
        *CONFIG_MAPPING.keys(),
        *_CONFIG_REGISTRY,
    }:
        plain = type("PlainConfig", (PretrainedConfig,), {"model_type": model_type})
        AutoConfig.register(model_type, plain)


class Served:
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

    def _build(self, towers: bool) -> None:
        from vllm.model_executor.model_loader.utils import get_model_architecture

        def collect(parent: Any, name: str, child: Any) -> None:
            if _is_rope(child) and not TOWER.search(type(parent).__name__.lower()):
                self.ropes += [child] if child not in self.ropes else []

        self._vllm_config.compilation_config.static_forward_context.clear()
        hooks = torch.nn.modules.module
        with blamed("build the model"), self._current(), private_cache(), ExitStack() as stack:
            model_class = get_model_architecture(self.model_config)[0]
            stack.enter_context(world.without_kernels())
            if not towers:
                stack.enter_context(world.without_towers(model_class))
            stack.enter_context(observation.uninitialised())
            stack.enter_context(hooks.register_module_module_registration_hook(collect))
            if self._is_long():
                stack.enter_context(SampledTables(self._positions))
            self.model = model_class(vllm_config=self._vllm_config, prefix="")
        held = (module for path, module in self.model.named_modules() if not TOWER.search(path))
        self.ropes = list(filter(_is_rope, held))  # some constructors make a trial model first
        for rope in self.ropes:
            vendors.off_device(rope)

    def load(self, weights: Mapping[str, torch.Tensor]) -> None:
        """What the loader does not fill stays NaN, so that it cannot pass for a result."""
        self._recorder = recorder.Recorder(self.model)
        used = [
            weight
            for name, weight in self.model.named_parameters()
            if not (TOWER.search(name) or name.startswith(tuple(self._recorder.silenced)))
        ]
        observation.require_small(used)
        for weight in filter(torch.is_floating_point, used):
            weight.data.fill_(torch.nan)
        for saved, known in _RENAMED.get(self.model_config.hf_config.model_type, {}).items():
            weights = {name.replace(saved, known): each for name, each in weights.items()}
        with blamed("load the weights"), self._current():
            self.model.load_weights(iter(weights.items()))

    def run(self, *, control: bool = False) -> Layers:
        from vllm.forward_context import set_forward_context

        tokens, config, stack = len(self._positions), self._vllm_config, ExitStack()
        axes = getattr(self.model_config, "mrope_num_dims", 3) * self.model_config.uses_mrope
        axes = (
            max((len(getattr(r, "mrope_section", None) or ()) for r in self.ropes), default=0)
            or axes
        )
        where = observation.on_axes(self._positions, axes) * (not control)
        self._recorder.layers, self._recorder.positions = {}, where
        offered: dict[str, Any] = dict.fromkeys(("intermediate_tensors", "inputs_embeds"))
        offered.update(kv_caches=[None] * 1024, attn_metadata=None)  # before 0.8
        for rope in self.ropes:  # rope.longrope-batch-leak would take each gap for a new request
            if hasattr(rope, "_request_marks"):
                stack.callback(setattr, rope, "_request_marks", rope._request_marks)
                rope._request_marks = None
        stack.enter_context(world.interpreted_maths())
        with stack, blamed("run the model"), self._current(), set_forward_context(None, config):
            self.model.forward(
                input_ids=observation.token_ids(tokens),
                positions=where,
                **accepted(self.model.forward, offered),
            )
        return self._recorder.layers

    def _current(self) -> Any:
        return constructors.uncompiled(self._vllm_config, self.model_config)

    def _is_long(self) -> bool:
        configured = getattr(self.model_config.hf_text_config, "max_position_embeddings", None)
        return max(self._positions[-1], configured or LARGE + 1) > LARGE


def _is_rope(module: Any) -> bool:
    tables = ("cos_sin_cache", "long_short_cos_sin_cache")
    return any(hasattr(module, name) for name in tables) or TransformersRope.fits(module)


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    from safetensors.torch import load_file

    return dict(load_file(folder / "model.safetensors"))
