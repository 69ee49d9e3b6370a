"""Sends every plain rope and MRoPE to our back end, on any chip."""

from __future__ import annotations

import sys
from typing import Any

from rope_shim.core.swaps import Target
from rope_shim.patches.ascend import examples, vendor
from rope_shim.patches.op_count import count_ops
from rope_shim.probing import Finding


def _always(*call: Any, **options: Any) -> bool:
    return True


def apply(target: Target) -> None:
    if target.module is sys.modules[vendor.OPS]:
        vendor.prepare_plain(target)
        vendor.divert_plain(target, "AscendRotaryEmbedding", _always)
        vendor.divert_mrope(target, _always, _always)
    else:
        vendor.divert_plain(target, "AscendRotaryEmbedding310", _always)


def probe() -> Finding:
    """Passes when a call that the default patches leave alone is ours, and is one launch."""
    if vendor.is_310p():
        # The vendor calls the same op here, but from a table that it does not refresh.
        return examples.worst({"positions moved in place": lambda: examples.run_plain(moved=7)})
    examples.run_mrope()  # the one-time check is a launch too
    with count_ops() as ops:
        finding = examples.worst({"MRoPE": examples.run_mrope})
    launches = ops["npu_apply_rotary_pos_emb"]
    if finding.outcome != "right":
        return finding
    return Finding.check(launches == 1, f"{launches} launch(es) of npu_apply_rotary_pos_emb")
