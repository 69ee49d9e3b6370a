"""Sets a process up as a vendor's worker does, so that `get_rope` builds the classes it serves."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest import mock

from rope_shim.compat import ascend, gaudi
from rope_shim.compat.plugins import installed
from rope_shim.compat.signatures import accepts
from rope_shim.core.errors import NotApplicable
from rope_shim.core.packages import locate
from rope_shim.host.device import current_device

# Importing one of these is what registers its classes.
_SELF_REGISTERING = {
    "hpu": gaudi.PLUGIN,
    "maca": "vllm_metax.customized.ops.rotary_embedding",
    "xpu": "vllm_kunlun.ops.rotary_embedding",  # Kunlun's name for its own device
}
_PLUGINS = ("vllm_ascend", "vllm_gaudi", "vllm_metax", "vllm_kunlun")
_ASCEND_CLASSES = {
    "RotaryEmbedding": "AscendRotaryEmbedding",
    "MRotaryEmbedding": "AscendMRotaryEmbedding",
    "YaRNScalingRotaryEmbedding": "AscendYaRNRotaryEmbedding",
    "DeepseekScalingRotaryEmbedding": "AscendDeepseekScalingRotaryEmbedding",
    "Gemma4RotaryEmbedding": "AscendGemma4RotaryEmbedding",
}


@cache
def register_ropes() -> None:
    """It cannot be undone, so call it before any probe. The vendors' other layers are left out."""
    module = _SELF_REGISTERING.get(current_device())
    if module and locate(module):
        importlib.import_module(module)
    if current_device() == "npu" and locate(ascend.OPS):
        _register_ascend()


def _register_ascend() -> None:
    from vllm.model_executor.custom_op import CustomOp

    # Below the 910B, torch_npu would otherwise compile each op just in time.
    importlib.import_module("torch_npu").npu.set_compile_mode(jit_compile=False)
    ops = importlib.import_module(ascend.OPS)
    on_310p = ascend.is_310p() and locate(ascend.OPS_310P)
    own = vars(importlib.import_module(ascend.OPS_310P)) if on_310p else {}
    for name, theirs in _ASCEND_CLASSES.items():
        # The 310P has no `npu_mrope`, and keeps vLLM's class until it has one of its own.
        generic = None if own and name == "MRotaryEmbedding" else getattr(ops, theirs, None)
        if served := own.get(f"{theirs}310") or generic:
            CustomOp.register_oot(_decorated_op_cls=served, name=name)


def keep_tables_on_cpu() -> None:
    """For a process that must not touch the accelerator."""
    if current_device() == "npu" and locate(ascend.OPS):
        platform = getattr(importlib.import_module(ascend.OPS), "NPUPlatform", None)
        if platform is not None:
            platform.device_type = "cpu"  # where its DeepSeek class builds its table


def off_device(rope: Any) -> None:
    """Has a vendor's rope apply its own table with vLLM's torch code."""
    owners = type(rope).__module__, rope.forward.__module__
    is_vendors = any(each.startswith(_PLUGINS) for each in owners)
    # An old MRoPE has one `forward`, and inherits the torch code of a plain rope.
    if is_vendors and (
        "MRotary" not in type(rope).__name__ or "MRotary" in rope.forward_native.__qualname__
    ):
        rope.forward = rope.forward_native


@contextmanager
def with_vllms_defaults() -> Iterator[None]:
    """So that the faults of vllm-ascend's YaRN, which have a patch, fail no other patch's probe."""
    yarn = getattr(sys.modules.get(ascend.OPS), "AscendYaRNRotaryEmbedding", None)
    with ExitStack() as stack:
        if yarn is not None:
            theirs, vllms = (inspect.unwrap(each.__init__) for each in yarn.__mro__[:2])
            if accepts(theirs, "truncate"):
                stack.enter_context(mock.patch.dict(theirs.__kwdefaults__, truncate=True))
            elif accepts(vllms, "truncate"):  # it would refuse the probe's settings
                stack.enter_context(mock.patch.dict(yarn.op_registry_oot))
                yarn.op_registry_oot.pop("YaRNScalingRotaryEmbedding", None)
        yield


def leave_to(*plugins: tuple[str, str]) -> None:
    """Ends a probe beside these plugins, whose code replaces vLLM's only inside a worker."""
    for name, releases in plugins:
        if installed(name, releases):
            raise NotApplicable(f"{name} brings its own code for this")
