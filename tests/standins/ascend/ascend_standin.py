"""A vLLM platform plugin that lets the real vllm-ascend's rotary code run on CPU tensors.

It replaces only what needs the vendor's toolkit: the platform, the record of which chip the wheel
was built for, and `vllm_ascend.ops.__init__`, which imports every other op.
"""

import importlib.util
import os
import sys
import types

import wrapt


def register():
    if "vllm_ascend._build_info" not in sys.modules:
        chip = os.environ["STANDIN_NPU_CHIP"]
        build = sys.modules["vllm_ascend._build_info"] = types.ModuleType("vllm_ascend._build_info")
        build.__device_type__ = {"310P": "_310P", "950": "A5"}.get(chip, chip)
        build.__soc_version__ = f"ASCEND{chip}"

        (root,) = importlib.util.find_spec("vllm_ascend").submodule_search_locations
        ops = sys.modules["vllm_ascend.ops"] = types.ModuleType("vllm_ascend.ops")
        ops.__path__ = [os.path.join(root, "ops")]
        if os.environ.get("STANDIN_NPU_TRITON"):
            wrapt.register_post_import_hook(_extend_triton, "triton.language")
        else:
            wrapt.register_post_import_hook(_hide_triton, "vllm.triton_utils")
        wrapt.register_post_import_hook(_count_cores, "vllm_ascend.ops.triton.triton_utils")
        wrapt.register_post_import_hook(_register_rope_op, "vllm_ascend.ops.rotary_embedding")
        wrapt.register_post_import_hook(
            _run_310p_op_on_cpu, "vllm_ascend._310p.ops.rotary_embedding"
        )
    return "ascend_standin_platform.CpuBackedNpu"


def _hide_triton(module):
    """The vendor's kernels need its own build of Triton, and it has a path for having none."""
    module.HAS_TRITON = False


def _extend_triton(module):
    """Ascend's own build has three more functions, which the plain rope kernels do not call."""
    for name in ("insert_slice", "extract_slice", "get_element"):
        setattr(module, name, NotImplemented)


def _count_cores(module):
    """A worker asks the chip."""
    module._NUM_AICORE = module._NUM_VECTORCORE = 2
    module._UB_SIZE_BYTES = 192 * 1024


def _register_rope_op(module):
    """The vendor registers these two functions as ops for the NPU alone."""
    import torch

    if hasattr(module, "NPUPlatform"):
        module.NPUPlatform.device_type = "cpu"
    if build := getattr(module, "_set_cos_sin_cache", None):  # 0.9.1 names the device in its call
        module._set_cos_sin_cache = lambda *args, device, dtype: build(*args, "cpu", dtype)
    if hasattr(module, "rope_forward_oot"):
        torch.ops.vllm.npu_rotary_embedding = module.rope_forward_oot


def _run_310p_op_on_cpu(module):
    import torch

    if hasattr(module, "_apply_rotary_pos_emb_310p_impl"):
        torch.ops.vllm.npu_apply_rotary_pos_emb_310p = module._apply_rotary_pos_emb_310p_impl
