"""MRoPE on 910B and A3: the vendor's two fused paths pair as NeoX whatever the rope says."""

from __future__ import annotations

from typing import Any

from rope_shim.compat.ascend import has_triton, overwrites_mrope
from rope_shim.core.swaps import Target
from rope_shim.patches.ascend import _diversion


def apply(target: Target) -> None:
    _diversion.require_chip(on_310p=False)
    uses_triton = has_triton(target.module)
    fuses_all = overwrites_mrope(target.module)

    def is_faulty(rope: Any, *call: Any, **options: Any) -> bool:
        interleaved = getattr(rope, "mrope_interleaved", False)
        if uses_triton and interleaved and not rope.is_neox_style:
            return True
        # These sections go to `npu_mrope`, which is not told of interleaving either.
        unheeded = not rope.is_neox_style or (interleaved and not uses_triton)
        return bool(unheeded and (fuses_all or rope.mrope_section == [16, 24, 24]))

    def note(rope: Any) -> None:
        target.acted(changes_keys=True, rope=rope)

    _diversion.divert_mrope(target, is_faulty, is_faulty, note)
