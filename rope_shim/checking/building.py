"""Builds a model's ropes as the installed vLLM would, with no weights and no remote code."""

from __future__ import annotations

import copy
import json
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from rope_shim.checking.config import text_config
from rope_shim.checking.sampled_tables import SampledTables
from rope_shim.checking.transformers_rope import TransformersRope
from rope_shim.compat import features
from rope_shim.compat.get_rope import private_cache
from rope_shim.core.errors import describe
from rope_shim.probing.fixtures import constructors, ropes, testbed

# The first would run the model's own code; the others need a device, and leave the table alone.
_DROPPED = (
    "auto_map",
    "quantization_config",
    "compression_config",
    "dual_chunk_attention_config",
)
# Their constructors choose a device's kernels.
_NEED_A_DEVICE = ("Attention", "MLAAttention", "MultiHeadAttention", "MMEncoderAttention")
_IN_A_ROPE = re.compile(r"rotary_embedding|modeling_rope_utils|_rope_parameters$")
_NOT_TEXT = ("vision", "visual", "audio", "siglip")


@dataclass
class Built:
    ropes: list[Any] = field(default_factory=list)
    failure: str = ""  # why a rope could not be built
    stopped: str = ""  # why the rest of the model could not


def parse(
    config: Mapping[str, Any], overrides: Mapping[str, Any], max_model_len: int | None, folder: Path
) -> Any:
    """vLLM's `ModelConfig`, from a copy of the config that has no code beside it."""
    from vllm.config import ModelConfig
    from vllm.model_executor.models import registry

    (folder / "config.json").write_text(json.dumps(_cleaned(config)))
    _make_known(config.get("model_type"))
    options = {
        "model": str(folder),
        "tokenizer": str(folder),
        "tokenizer_mode": "auto",
        "skip_tokenizer_init": True,
        "trust_remote_code": False,
        "dtype": "bfloat16",
        "seed": 0,
        "enforce_eager": True,
        "max_model_len": max_model_len,
        "hf_overrides": _cleaned(overrides),
    }
    if not features.model_config_takes_runner(ModelConfig):
        options["task"] = "auto"
    # This process is already a throwaway one, and another would import vLLM all over again.
    with testbed.replaced(registry, "_run_in_subprocess", lambda function: function()):
        return ModelConfig(**options)


def _cleaned(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _cleaned(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in _DROPPED
    }


def _make_known(model_type: Any) -> None:
    """A plain config class stands in for one that comes with the model's remote code."""
    from transformers import CONFIG_MAPPING, AutoConfig, PretrainedConfig
    from vllm.transformers_utils.config import _CONFIG_REGISTRY

    if isinstance(model_type, str) and model_type not in (
        *CONFIG_MAPPING.keys(),
        *_CONFIG_REGISTRY,
    ):
        plain = type("PlainConfig", (PretrainedConfig,), {"model_type": model_type})
        AutoConfig.register(model_type, plain)


def filled_in(model_config: Any) -> Mapping[str, Any]:
    """The language model's config as this vLLM sees it, with its class's defaults."""
    parsed = dict(text_config(model_config.hf_text_config.to_dict()))
    if not features.get_rope_takes_rope_parameters():
        parsed.pop("rope_parameters", None)
    return parsed


@contextmanager
def alone_on_cpu(folder: Path) -> Iterator[Any]:
    """Yields a vLLM config, in a world of one process."""
    from vllm import distributed
    from vllm.config import CacheConfig
    from vllm.platforms import current_platform

    with ExitStack() as stack:
        for name in ("device_type", "device_name"):
            stack.enter_context(testbed.replaced(current_platform, name, "cpu"))
        vllm_config = stack.enter_context(testbed.vllm_context())
        if vllm_config.cache_config is None:  # early releases have no default
            vllm_config.cache_config = CacheConfig(16, 0.9, 0, "auto")
        with suppress(Exception):  # the model's constructor will then say what it lacks
            store = f"file://{folder / 'store'}"
            distributed.init_distributed_environment(1, 0, store, 0, backend="gloo")
            distributed.initialize_model_parallel(1, 1, backend="gloo")
        yield vllm_config


def from_model(vllm_config: Any, model_config: Any, positions: Sequence[int]) -> Built:
    """Runs the model's own constructor, and collects the ropes that its text layers take."""
    from vllm.model_executor.model_loader.utils import get_model_architecture

    built = Built()

    def collect(parent: Any, name: str, child: Any) -> None:
        is_rope = hasattr(child, "cos_sin_cache") or hasattr(child, "long_short_cos_sin_cache")
        in_tower = any(word in type(parent).__name__.lower() for word in _NOT_TEXT)
        if (is_rope or TransformersRope.fits(child)) and not in_tower and child not in built.ropes:
            built.ropes.append(child)

    model_config = copy.deepcopy(model_config)  # constructors change it
    with _attempt(built, vllm_config, model_config) as stack:
        model_class = get_model_architecture(model_config)[0]
        for layer in _device_layers():
            stack.enter_context(testbed.replaced(layer, "__init__", _bare_layer))
        stack.enter_context(
            torch.nn.modules.module.register_module_module_registration_hook(collect)
        )
        with SampledTables(positions):
            model = model_class(vllm_config=vllm_config, prefix="")
        kept = set(model.modules())  # some constructors make a trial model first
        built.ropes = [rope for rope in built.ropes if rope in kept]
    return built


def from_settings(
    vllm_config: Any, model_config: Any, specs: Sequence[Any], positions: Sequence[int]
) -> Built:
    """The fallback: calls `get_rope` as most models do."""
    built = Built()
    with _attempt(built, vllm_config, model_config), SampledTables(positions):
        built.ropes = [ropes.build(spec) for spec in specs]
    return built


@contextmanager
def _attempt(built: Built, vllm_config: Any, model_config: Any) -> Iterator[ExitStack]:
    vllm_config.compilation_config.static_forward_context.clear()
    try:
        with (
            ExitStack() as stack,
            private_cache(),
            constructors.uncompiled(vllm_config, model_config),
        ):
            yield stack
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if any(_IN_A_ROPE.search(f"{frame.filename} {frame.name}") for frame in frames):
            built.failure = describe(error)
        else:
            built.stopped = describe(error)


def _device_layers() -> set[type]:
    homes = ("vllm.attention", "vllm.model_executor.layers.attention")
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(homes)]
    found = (vars(module).get(name) for module in modules for name in _NEED_A_DEVICE)
    return {each for each in found if isinstance(each, type)}


def _bare_layer(layer: Any, *args: Any, **kwargs: Any) -> None:
    torch.nn.Module.__init__(layer)
