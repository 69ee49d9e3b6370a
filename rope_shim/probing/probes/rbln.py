"""The probes of the `rbln.` patches."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

import torch

from rope_shim.compat import rbln
from rope_shim.core.packages import locate
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, reference
from rope_shim.probing.fixtures import optimum_rbln, saved_by_5, vllm_rbln


def rotary_tensor() -> Finding:
    from transformers import LlamaForCausalLM

    wrapper_class = rbln.architecture().DecoderOnlyWrapper
    if hasattr(wrapper_class, "prepare_forward_args"):
        raise NotApplicable("this release's wrapper takes the tensor as one of its inputs")
    with torch.random.fork_rng(devices=[]):
        llama = LlamaForCausalLM(optimum_rbln.llama_config(num_hidden_layers=1))
    wrapper = wrapper_class(llama, 16, True, "eager", False, kvcache_block_size=16)
    layer = wrapper.causal_lm.model.layers[0] = optimum_rbln.RowRecorder()
    wrapper.phase = "decode"
    rows = torch.linspace(-1, 1, 4 * optimum_rbln.HEAD_SIZE).view(2, 2, 1, 1, -1)
    ids = torch.ones(2, 1, dtype=torch.int32)
    with defect_if_raises(AttributeError, TypeError):
        wrapper.forward_common(ids, ids, None, None, ids, rows, None, None)
    return Finding.measured(reference.relative_error(layer.rows, rows))


def flash_switch() -> Finding:
    if not rbln.validates_attention_before_choosing():
        raise NotApplicable("this release chooses the attention before it validates it")
    with defect_if_raises(ValueError), optimum_rbln.caught_warnings():
        chosen = rbln.architecture().validate_attention_method("eager", 4096, None, 8192)
    return Finding.check(chosen == ("flash_attn", 4096, None), f"chose {chosen}")


def rope_settings() -> Finding:
    """LongRoPE trained on 32 tokens and stretched to 128, compiled for 32 and for 64."""
    trained = {"original_max_position_embeddings": 32}
    config = optimum_rbln.llama_config({**optimum_rbln.LONGROPE, "factor": 4.0}, **trained)
    if hasattr(config, "rope_parameters"):  # only transformers 5 reads the length from in there
        config = optimum_rbln.llama_config({**optimum_rbln.LONGROPE, "factor": 4.0, **trained})
    plain = reference.frequencies(optimum_rbln.HEAD_SIZE, 10000)
    gain = math.sqrt(1 + math.log(4) / math.log(32))
    with optimum_rbln.caught_warnings():
        errors = [
            optimum_rbln.error(
                config, length, plain / torch.tensor(optimum_rbln.LONGROPE[factors]), gain
            )
            for length, factors in ((32, "short_factor"), (64, "long_factor"))
        ]
    return Finding.measured(max(errors))


def yarn_original() -> Finding:
    if rbln.transformers_reads_yarn_length():
        raise NotApplicable("this transformers reads them, so rbln.rope-settings covers it")
    settings = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 256}
    config = optimum_rbln.llama_config(settings, max_position_embeddings=4096)
    freqs = reference.yarn_frequencies(optimum_rbln.HEAD_SIZE, 10000, 16, 256)
    with optimum_rbln.caught_warnings():
        return Finding.measured(optimum_rbln.error(config, 512, freqs, reference.yarn_gain(16)))


def dynamic_length() -> Finding:
    config = optimum_rbln.llama_config({"rope_type": "dynamic", "factor": 4.0})
    unscaled = reference.frequencies(optimum_rbln.HEAD_SIZE, 10000)
    with defect_if_raises(RuntimeError):
        return Finding.measured(optimum_rbln.error(config, 64, unscaled))


def static_table() -> Finding:
    config = optimum_rbln.llama_config({"rope_type": "dynamic", "factor": 4.0})
    with optimum_rbln.caught_warnings() as said:
        rbln.architecture().RotaryEmbedding(config, 2 * config.max_position_embeddings)
    return Finding.check(bool(said), "a warning" if said else "no warning for an inexact table")


def mrope_grids() -> Finding:
    """Two prompts that each start with an image of six tokens: 2 by 3, then 3 by 2."""
    if not locate("optimum.rbln.transformers.models.qwen2_5_vl"):
        raise NotApplicable("this release has no Qwen2.5-VL")
    from optimum.rbln.transformers.models.qwen2_5_vl import modeling_qwen2_5_vl
    from transformers import Qwen2_5_VLConfig

    config = Qwen2_5_VLConfig(vision_start_token_id=1, image_token_id=2, video_token_id=3)
    text = getattr(config, "text_config", config)
    width = text.hidden_size // text.num_attention_heads
    seen = []

    def record(hidden_states: Any, positions: torch.Tensor) -> torch.Tensor:
        seen.append(positions[1, 0, 1:7].tolist())
        return torch.zeros(2, 1, 1, positions.shape[-1], width)

    # Only the host's side of the model, so that nothing needs compiling.
    model = object.__new__(modeling_qwen2_5_vl.RBLNQwen2_5_VLForConditionalGeneration)
    vars(model).update(
        config=config,
        rbln_config=SimpleNamespace(dtype=torch.float32, torch_dtype=torch.float32),
        embed_tokens=lambda ids: torch.zeros(*ids.shape, 1),
        _get_position_embeddings=record,
    )
    ids = torch.tensor([[1, 2, 2, 2, 2, 2, 2, 0]] * 2)
    grids = torch.tensor([[1, 4, 6], [1, 6, 4]])
    with defect_if_raises(IndexError, StopIteration, RuntimeError):
        model._preprocess_prefill(ids, torch.ones_like(ids), image_grid_thw=grids)
    return Finding.check(seen == [[1, 1, 1, 2, 2, 2], [1, 1, 2, 2, 3, 3]], f"heights {seen}")


def config_spelling() -> Finding:
    from optimum.rbln import RBLNLlamaForCausalLM

    return saved_by_5.measure(RBLNLlamaForCausalLM.get_pytorch_model)


def export_cache() -> Finding:
    with vllm_rbln.empty_cache() as folder_for:
        made, asked = (optimum_rbln.llama_config(rope_theta=each) for each in (1e4, 1e6))
        vllm_rbln.store_export(folder_for(made), made)
        is_served = folder_for(asked).exists()
    outcome = "served" if is_served else "passed over"
    return Finding.check(not is_served, f"an export with another theta is {outcome}")
