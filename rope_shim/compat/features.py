"""Named tests for what this build of vLLM has. Each docstring gives the official releases.

`rotary` is the module that holds the class in question. A patch passes its target's, because the
package around it may still be loading.
"""

from __future__ import annotations

import importlib
import inspect
import sys
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

from rope_shim.compat.signatures import accepts, mentions
from rope_shim.core.swaps import Function

ROTARY = "vllm.model_executor.layers.rotary_embedding"


def rotary_module() -> ModuleType:
    """One file before 0.10.1, and since then a package that re-exports the common classes."""
    return importlib.import_module(ROTARY)


def get_rope_takes_rope_parameters() -> bool:
    """From 0.12, in place of `base` and `rope_scaling`."""
    return accepts(rotary_module().get_rope, "rope_parameters")


def get_rope_takes_width() -> bool:
    """To 0.12, as `rotary_dim` and `partial_rotary_factor`."""
    return accepts(rotary_module().get_rope, "partial_rotary_factor")


def yarn_takes_truncate(rotary: ModuleType) -> bool:
    """From 0.12."""
    return accepts(rotary.YaRNScalingRotaryEmbedding.__init__, "truncate")


def yarn_takes_scaling_switch(rotary: ModuleType) -> bool:
    """`apply_yarn_scaling`, from 0.11.1 to 0.29."""
    return accepts(rotary.YaRNScalingRotaryEmbedding.__init__, "apply_yarn_scaling")


def yarn_takes_attention_factor(rotary: ModuleType) -> bool:
    """From 0.30, in place of `attn_factor`."""
    return accepts(rotary.YaRNScalingRotaryEmbedding.__init__, "attention_factor")


def yarn_admits_max_position(rotary: ModuleType) -> bool:
    """It came with `attention_factor`. Before, vLLM admitted just what the table holds."""
    return yarn_takes_attention_factor(rotary)


def yarn_ramp_function(rotary: ModuleType) -> str:
    """Its path from `rotary`, which changed in 0.10.1."""
    in_package = hasattr(rotary, "common")
    return "common.yarn_find_correction_range" if in_package else "_yarn_find_correction_range"


def dynamic_ntk_takes_trained_length(rotary: ModuleType) -> bool:
    """From 0.22. Before, its table was built for the longest context."""
    return accepts(rotary.DynamicNTKScalingRotaryEmbedding.__init__, "max_trained_positions")


def longrope_has_stock_forward(rotary: ModuleType) -> bool:
    """Habana's fork splits it into one method for each device."""
    forward = vars(rotary.Phi3LongRoPEScaledRotaryEmbedding).get("forward")
    return forward is not None and accepts(forward, "offsets")


def longrope_chooses_one_table(rotary: ModuleType) -> bool:
    """From 0.11.1, by `max_model_len`."""
    return hasattr(getattr(rotary, "phi3_long_rope_scaled_rope", None), "get_current_vllm_config")


def mrope_has_yarn(rotary: ModuleType) -> bool:
    """From 0.11."""
    return accepts(rotary.MRotaryEmbedding.__init__, "scaling_factor")


def mrope_has_interleaving(rotary: ModuleType) -> bool:
    """From 0.11."""
    return accepts(rotary.MRotaryEmbedding.__init__, "mrope_interleaved")


def mrope_takes_truncate(rotary: ModuleType) -> bool:
    """From 0.17."""
    return accepts(rotary.MRotaryEmbedding.__init__, "truncate")


def mrope_kernel_takes_pairing(mrope: ModuleType) -> bool:
    """From 0.27."""
    return accepts(mrope.triton_mrope, "is_neox_style")


def mrope_position_builder(rotary: ModuleType) -> str:
    """The name of the method that all models shared before 0.11.1, or nothing."""
    names = ("get_input_positions_tensor", "get_input_positions")
    return next((name for name in names if hasattr(rotary.MRotaryEmbedding, name)), "")


def bailing_reads_top_level_width(bailing_moe: ModuleType) -> bool:
    """From 0.23, into a local variable of the same name."""
    code = inspect.unwrap(bailing_moe.BailingAttention.__init__).__code__
    return "partial_rotary_factor" in code.co_varnames


def draft_takes_kv_caches(predictor: Any) -> bool:
    """Only 0.7.3."""
    return accepts(predictor.forward, "kv_caches")


def logits_take_sampling_metadata(predictor: Any) -> bool:
    """Before 0.11."""
    return accepts(predictor.compute_logits, "sampling_metadata")


def experts_default_to_unquantised() -> bool:
    """From 0.11.1, where a quantiser gives them no method. Before, they asserted that it did."""
    layer = sys.modules.get("vllm.model_executor.layers.fused_moe.layer")
    plain = getattr(layer, "UnquantizedFusedMoEMethod", None)
    return plain is None or sys.modules[plain.__module__] is not layer


def model_config_takes_runner(model_config_class: Any) -> bool:
    """From 0.10.1, in place of `task`."""
    return accepts(model_config_class, "runner")


def compilation_switch(compilation_config: Any) -> str:
    """The field that turns torch.compile off, which 0.11.1 renamed."""
    return "mode" if hasattr(compilation_config, "mode") else "level"


def prefers_mistral_format() -> bool:
    """From 0.12, where a checkpoint comes in both formats."""
    from vllm.transformers_utils import config

    source = inspect.getsource(config.get_config)
    return 0 <= source.find("MISTRAL_CONFIG_NAME") < source.find("HF_CONFIG_NAME")


def transformers_has_rope_parameters() -> bool:
    """From transformers 5, where `rope_scaling` is another name for it."""
    from transformers import PretrainedConfig

    return hasattr(PretrainedConfig, "standardize_rope_params")


def config_has_rope_parameters() -> bool:
    """From 0.12 vLLM's models read that, whichever transformers is installed."""
    if "vllm" not in sys.modules:  # optimum, by itself
        return False
    from vllm.transformers_utils import config

    return hasattr(config, "patch_rope_parameters")


def predates_its_transformers() -> bool:
    """Whether transformers has moved the rope settings from where vLLM's models look."""
    return transformers_has_rope_parameters() and not config_has_rope_parameters()


def merges_nested_overrides() -> bool:
    """From 0.11.1, a dict under `text_config` is merged into what the file has there."""
    from vllm.config import ModelConfig

    return hasattr(ModelConfig, "_apply_dict_overrides")


def config_base_class(config_module: ModuleType) -> str:
    return "PreTrainedConfig" if hasattr(config_module, "PreTrainedConfig") else "PretrainedConfig"


@cache
def length_ignores_yarn_factor() -> bool:
    """From 0.30. Unlike `yarn_admits_max_position`, this imports no layers into a front end."""
    from vllm.config import ModelConfig

    derive = sys.modules[ModelConfig.__module__]._get_and_verify_max_len
    yarn = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 16}
    sizes = {"max_position_embeddings": 16, "derived_max_model_len_and_key": (16, "")}
    config = SimpleNamespace(model_type="", rope_scaling=yarn, rope_parameters=yarn, **sizes)
    offered = {"hf_config": config, "model_arch_config": config}
    return bool(derive(**{n: offered.get(n) for n in inspect.signature(derive).parameters}) == 16)


def media_parser_factory(qwen2_5_vl: ModuleType) -> str:
    """The path of the method that makes the input parser, which 0.16 moved to the info class."""
    if hasattr(qwen2_5_vl.Qwen2_5_VLProcessingInfo, "get_data_parser"):
        return "Qwen2_5_VLProcessingInfo.get_data_parser"
    return "Qwen2_5_VLMultiModalProcessor._get_data_parser"


def builder_only_counts_tokens(builder: Function) -> bool:
    """From 0.15, Qwen2.5-VL's positions go by its items' offsets and the number of tokens."""
    return mentions(builder, "iter_mm_grid_thw")
