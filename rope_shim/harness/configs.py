"""Has vLLM read a config, with no model behind it."""

from __future__ import annotations

import copy
import json
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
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

    write(folder, {**document, "torch_dtype": "float32"}, name)
    options = {**_alone_in(folder), "dtype": "float32", "enforce_eager": True, **options}
    if not features.model_config_takes_runner(ModelConfig):
        options.setdefault("task", "auto")
    return _made(lambda: ModelConfig(**copy.deepcopy(options)))


def model_config(folder: Path, options: Mapping[str, Any]) -> Any:
    """`options` are `EngineArgs`, and `write` has filled the folder."""
    return _made(lambda: _arguments(folder, options).create_model_config())


def engine_config(folder: Path, options: Mapping[str, Any]) -> Any:
    """The whole `VllmConfig`, inside `world.alone_on_cpu`."""
    from vllm import envs
    from vllm.engine.arg_utils import EngineArgs

    # Older releases would fall back on their V0 engine, which the server's device need not.
    with replaced(EngineArgs, "_is_v1_supported_oracle", lambda *_: envs.VLLM_USE_V1):
        config = _made(lambda: _arguments(folder, options).create_engine_config())
    world.prepare(config)
    config.compilation_config.custom_ops = ["none"]
    return config


def _arguments(folder: Path, options: Mapping[str, Any]) -> Any:
    from vllm.engine.arg_utils import EngineArgs

    return EngineArgs(**copy.deepcopy({**_alone_in(folder), **options}))


def _alone_in(folder: Path) -> dict[str, Any]:
    return {
        "model": str(folder),
        "tokenizer": str(folder),
        "tokenizer_mode": "auto",
        "skip_tokenizer_init": True,
        "trust_remote_code": False,
        "seed": 0,
    }


def in_this_process() -> AbstractContextManager[Any]:
    """It is a throwaway one already, and another would import vLLM again to look at a model."""
    from vllm.model_executor.models import registry

    return replaced(registry, "_run_in_subprocess", lambda function: function())


def _made(make: Callable[[], Any]) -> Any:
    from vllm.config import ModelConfig

    with in_this_process():
        try:
            return make()
        except OSError:  # the Transformers back end asks the processor, which is not at hand
            with replaced(ModelConfig, "_supports_multimodal_inputs", lambda _: False):
                return make()


def write(folder: Path, document: Mapping[str, Any], name: str = "config.json") -> Path:
    _make_known(document)
    # With no dtype in the file, some releases ask the hub for one.
    parts = (document, document.get("text_config") or {})
    is_typed = any(part.get("dtype") or part.get("torch_dtype") for part in parts)
    dtype = {} if is_typed else {"torch_dtype": "bfloat16"}
    (folder / name).write_text(json.dumps({**without_code(document), **dtype}))
    return folder


def without_code(document: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: without_code(each) if isinstance(each, dict) else each
        for key, each in document.items()
        if key != "auto_map"
    }


def _make_known(document: Mapping[str, Any]) -> None:
    """A plain config class, of the same name, stands in for one in the model's remote code."""
    from transformers import CONFIG_MAPPING, AutoConfig, GPT2Config, PretrainedConfig
    from vllm.transformers_utils.config import _CONFIG_REGISTRY

    model_type, code = document.get("model_type"), document.get("auto_map")
    if isinstance(model_type, str) and model_type not in {
        *CONFIG_MAPPING.keys(),
        *_CONFIG_REGISTRY,
    }:
        path = code.get("AutoConfig") if isinstance(code, dict) else None
        base = GPT2Config if "n_embd" in document else PretrainedConfig  # which knows that name
        name = str(path or "PlainConfig").rpartition(".")[2]
        plain = type(name, (base,), {"model_type": model_type})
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
