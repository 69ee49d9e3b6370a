"""Sends every plain rope and MRoPE to our back end, on any chip."""

from __future__ import annotations

from functools import partial
from typing import Any

from rope_shim.compat.ascend import has_shared_buffer, is_310p
from rope_shim.core.swaps import Target
from rope_shim.patches.ascend import _diversion
from rope_shim.probing import Finding


def _always(*call: Any, **options: Any) -> bool:
    return True


def apply(target: Target) -> None:
    def note(rope: Any) -> None:
        target.acted(changes_keys=not rope.is_neox_style, rope=rope)

    _diversion.prepare_plain(target, note)
    _diversion.divert_plain(target, _always)
    _diversion.divert_mrope(target, _always, _always, note)


def apply_to_310p(target: Target) -> None:
    _diversion.divert_plain(target, _always, "AscendRotaryEmbedding310")


def probe() -> Finding:
    """Passes when a call that the default patches leave alone is ours, and is one launch."""
    from rope_shim.probing.fixtures import ascend
    from rope_shim.probing.fixtures.op_count import count_ops

    with ascend.fresh_worker() as module:
        is_refreshed = not has_shared_buffer(module)
    if is_310p() and not is_refreshed:
        # The vendor calls the same op here, but from a table that it does not refresh.
        return ascend.worst({"positions moved in place": lambda: ascend.run_plain(moved=7)})
    run = partial(ascend.run_plain, neox=False) if is_310p() else ascend.run_mrope
    run()  # the one-time check is a launch too
    with count_ops() as ops:
        finding = ascend.worst({"a usual call": run})
    launches = ops["npu_apply_rotary_pos_emb"]
    if finding.outcome != "right":
        return finding
    return Finding.check(launches == 1, f"{launches} launch(es) of npu_apply_rotary_pos_emb")
