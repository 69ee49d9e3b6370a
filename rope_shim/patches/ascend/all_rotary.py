"""Sends every plain rope and MRoPE to our back end, on any chip."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Target
from rope_shim.patches.ascend import _diversion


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
