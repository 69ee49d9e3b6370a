"""A checkpoint's matrices as each quantiser stores them. Only names, shapes and types are true."""

import re

import torch

from rope_shim.probing.fixtures import checkpoints

GROUP = 128
FP8 = torch.float8_e4m3fn
_MATRIX = re.compile(r"(.*\.(self_attn|mlp)\..*_proj\w*)\.weight")
_MATRIX_OR_JOINT = re.compile(
    r"(.*\.(?:(?:self_attn|mlp)\..*_proj\w*|eh_proj|fc|input_proj|mtp_linear_proj\.0))\.weight"
)


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape).to(dtype)


def fp8(rows, columns):
    blocks = -(-rows // GROUP), -(-columns // GROUP)
    return {"weight": ones(rows, columns, dtype=FP8), "weight_scale_inv": ones(*blocks)}


def int8(rows, columns):
    return {"weight": ones(rows, columns, dtype=torch.int8), "weight_scale": ones(rows, 1)}


def int4(rows, columns):
    return {
        "weight_packed": ones(rows, columns // 8, dtype=torch.int32),
        "weight_scale": ones(rows, columns // GROUP, dtype=torch.bfloat16),
        "weight_shape": torch.tensor([rows, columns]),
    }


def _zeros_and_scales(rows, columns):
    return {
        "qzeros": ones(columns // GROUP, rows // 8, dtype=torch.int32),
        "scales": ones(columns // GROUP, rows, dtype=torch.float16),
    }


def gptq(rows, columns):
    packed = ones(columns // 8, rows, dtype=torch.int32)
    groups = torch.arange(columns, dtype=torch.int32) // GROUP
    return {"qweight": packed, "g_idx": groups, **_zeros_and_scales(rows, columns)}


def awq(rows, columns):
    packed = ones(columns, rows // 8, dtype=torch.int32)
    return {"qweight": packed, **_zeros_and_scales(rows, columns)}


def nvfp4(rows, columns):
    return {
        "weight": ones(rows, columns // 2, dtype=torch.uint8),
        "weight_scale": ones(rows, columns // 16, dtype=FP8),
        "weight_scale_2": ones(),
        "input_scale": ones(),
    }


_PLAIN = ["re:.*eh_proj", "re:.*head", r"re:.*mlp\.gate$"]
_FOUR_BITS = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group"}
_IN_GROUPS = {"bits": 4, "group_size": GROUP}
CONFIGS = {
    fp8: {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [GROUP] * 2},
    int8: checkpoints.int8(*_PLAIN),
    int4: {
        **checkpoints.int8(*_PLAIN),
        "format": "pack-quantized",
        "config_groups": {
            "all": {"targets": ["Linear"], "weights": {**_FOUR_BITS, "group_size": GROUP}}
        },
    },
    gptq: {"quant_method": "gptq", "desc_act": False, "sym": True, **_IN_GROUPS},
    awq: {"quant_method": "awq", "zero_point": True, "version": "gemm", **_IN_GROUPS},
    nvfp4: {
        "quant_method": "modelopt",
        "quant_algo": "NVFP4",
        "group_size": 16,
        "ignore": ["lm_head", "*eh_proj", "*.head", "*mlp.gate"],
    },
}
FORMATS = {each.__name__: each for each in CONFIGS}


def stored_as(name, config, weights, matrices=_MATRIX):
    store, stored = FORMATS[name], {}
    for key, weight in weights.items():
        if layer := matrices.fullmatch(key):
            stored |= {f"{layer[1]}.{part}": each for part, each in store(*weight.shape).items()}
        else:
            stored[key] = weight
    return {**config, "quantization_config": CONFIGS[store]}, stored


def with_joint_too(name, config, weights):
    """As a quantiser leaves it that spared only the heads and the router."""
    config, stored = stored_as(name, config, weights, _MATRIX_OR_JOINT)
    settings = config["quantization_config"]
    ignored = [each for each in settings.get("ignore", ()) if "eh_proj" not in each]
    ignored = {"ignore": ignored} if "ignore" in settings else {}
    return {**config, "quantization_config": {**settings, **ignored}}, stored
