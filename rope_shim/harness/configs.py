"""Has vLLM read a config, with no model behind it."""

from __future__ import annotations

import copy
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rope_shim.compat import features
from rope_shim.harness import world
from rope_shim.harness.stubs import replaced

LLAMA: dict[str, Any] = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_attention_heads": 1,
    "num_hidden_layers": 1,
    "vocab_size": 64,
    "max_position_embeddings": 1024,
}
# The newest releases leave Llama's layers to transformers, and still build these themselves.
QWEN3: dict[str, Any] = {**LLAMA, "architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"}


def parse(document: Mapping[str, Any], name: str = "config.json", **options: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return parse_in(Path(folder), document, name, **options)


def parse_in(
    folder: Path, document: Mapping[str, Any], name: str = "config.json", **options: Any
) -> Any:
    """vLLM's `ModelConfig`, from a copy of the config that has no code beside it."""
    from vllm.config import ModelConfig
    from vllm.model_executor.models import registry

    _make_known(document.get("model_type"))
    # With no dtype in the file, some releases ask the hub for one.
    (folder / name).write_text(json.dumps({**document, "torch_dtype": "float32"}))
    options = {
        "model": str(folder),
        "tokenizer": str(folder),
        "tokenizer_mode": "auto",
        "skip_tokenizer_init": True,
        "trust_remote_code": False,
        "dtype": "float32",
        "seed": 0,
        "enforce_eager": True,
        **options,
    }
    if not features.model_config_takes_runner(ModelConfig):
        options.setdefault("task", "auto")
    # This process is already a throwaway one, and another would import vLLM all over again.
    with replaced(registry, "_run_in_subprocess", lambda function: function()):
        try:
            return ModelConfig(**copy.deepcopy(options))
        except OSError:  # the Transformers back end asks the processor, which is not at hand
            with replaced(ModelConfig, "_supports_multimodal_inputs", lambda _: False):
                return ModelConfig(**options)


def _make_known(model_type: Any) -> None:
    """A plain config class stands in for one that comes with the model's remote code."""
    from transformers import CONFIG_MAPPING, AutoConfig, PretrainedConfig
    from vllm.transformers_utils.config import _CONFIG_REGISTRY

    known = {*CONFIG_MAPPING.keys(), *_CONFIG_REGISTRY}
    if isinstance(model_type, str) and model_type not in known:
        plain = type("PlainConfig", (PretrainedConfig,), {"model_type": model_type})
        AutoConfig.register(model_type, plain)


def settings(model_config: Any) -> dict[str, Any]:
    """What most models pass to `get_rope` on this release."""
    text = model_config.hf_text_config
    if features.get_rope_takes_rope_parameters():
        return dict(text.rope_parameters)
    return {**(text.rope_scaling or {}), "rope_theta": text.rope_theta}


def engine_arguments(*flags: str) -> Any:
    """Flags that this release does not know are passed over."""
    from vllm.engine.arg_utils import EngineArgs, FlexibleArgumentParser
    from vllm.platforms import current_platform

    with replaced(type(current_platform), "device_type", world.device().type):
        parser = EngineArgs.add_cli_args(FlexibleArgumentParser())
        with tempfile.TemporaryDirectory() as folder:
            return EngineArgs.from_cli_args(parser.parse_known_args([*flags, "--model", folder])[0])
