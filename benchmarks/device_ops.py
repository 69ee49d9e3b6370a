"""Counts the ops of one forward pass, the vendor's and our back end's. Run on a vendor's row.

A vendor's kernel counts as one op, whatever its stand-in does inside. Views count as none.
It fails if ours takes more ops than it may.
"""

import sys
from contextlib import ExitStack
from functools import partial

import torch
from torch.utils._python_dispatch import _disable_current_modes

from rope_shim.compat.ascend import is_310p
from rope_shim.harness import models, world
from rope_shim.harness.stubs import replaced
from rope_shim.harness.switches import switched
from rope_shim.host.device import current_device
from rope_shim.probing.child import prepare_vllm
from rope_shim.probing.fixtures import ascend
from rope_shim.probing.fixtures.op_count import count_ops

LAYERS, TOKENS, HEAD = 28, 8, 128
GATHER = 6  # ops, once in a pass. The vendor's runner does the like, uncounted
MROPE = {"mrope_section": [16, 24, 24]}
CASES = {
    "RoPE": ({}, True),
    "RoPE, GPT-J": ({}, False),
    "MRoPE": (MROPE, True),
    "MRoPE, interleaved": ({"mrope_section": [24, 20, 20], "mrope_interleaved": True}, True),
}


def as_one_op(kernel, *args, **kwargs):
    torch.empty(0)
    with _disable_current_modes():
        return kernel(*args, **kwargs)


def kernels():
    if current_device() == "npu":
        return [(sys.modules["torch_npu"], name) for name in ("npu_mrope", "_npu_rotary_embedding")]
    name = "apply_rotary_pos_emb"
    homes = [each for home, each in sys.modules.items() if "hpex" in home or "hpu_rotary" in home]
    return [(each, name) for each in homes if hasattr(each, name)]


def prepare(rope, positions):
    """What the vendor's runner does before a pass, whoever then serves the layers."""
    is_mrope = hasattr(rope, "mrope_section")
    if current_device() == "npu":
        (ascend.prepare_mrope if is_mrope else ascend.prepare_plain)(rope, positions)
    elif not is_mrope:
        rope.prepare_cos_sin(positions)


def count(settings, neox):
    on_npu = current_device() == "npu"
    with ExitStack() as stack:
        ops = stack.enter_context(ascend.fresh_worker() if on_npu else world.vllm_context("all"))
        if on_npu:
            ascend.allocate_buffer(ops, HEAD, torch.float16)
        rope = models.make_rope(HEAD, 64, settings, neox=neox, dtype=torch.float16)
        for home, name in kernels():
            counted = partial(as_one_op, getattr(home, name))
            stack.enter_context(replaced(home, name, counted))
        shape = (3, TOKENS) if settings else (TOKENS,) if on_npu else (1, TOKENS)
        positions = world.spread_positions(64, *shape)
        query, key = (world.noise(TOKENS, heads * HEAD).half() for heads in (4, 2))
        prepare(rope, positions)
        with ascend.forward_pass(), count_ops() as counts:
            for _ in range(LAYERS):
                rope(positions, query, key)
    return counts.total() / LAYERS


def allowed(theirs, neox):
    # The 310P's op pairs only halves: q and k are regrouped for it, and then put back.
    needs_regrouping = current_device() == "npu" and is_310p() and not neox
    return (5 if needs_regrouping else theirs) + GATHER / LAYERS


def main():
    prepare_vllm()
    print(f"{'ops a layer':20}{'vendor':>8}{'shim':>8}{'at most':>9}")
    met = []
    for name, (settings, neox) in CASES.items():
        with switched(ROPE_SHIM_DISABLE="all"):
            theirs = count(settings, neox)
        with switched(ROPE_SHIM_ENABLE="ascend.all-rotary,gaudi.all-rotary"):
            ours = count(settings, neox)
        print(f"{name:20}{theirs:8.1f}{ours:8.1f}{allowed(theirs, neox):9.1f}")
        met.append(ours <= allowed(theirs, neox))
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
