"""Works out GPT-J's table in float32, where the Transformers back end uses the model's type."""

from __future__ import annotations

import sys
from typing import Any

import torch

from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    @target.wrap("Base.init_parameters")
    def in_float32(original: Function, host: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        for rope in module.modules():
            table = rope._buffers.get("embed_positions")
            build = getattr(sys.modules[type(rope).__module__], "create_sinusoidal_positions", None)
            if table is not None and build and not table.is_meta:
                exact = _exactly(build, *table.shape).to(table)
                if not torch.equal(exact, table):
                    table.copy_(exact)
                    target.acted(changes_keys=True, what="frequencies in float32")
        return original(host, module, *args, **kwargs)


def _exactly(build: Function, rows: int, width: int) -> Any:
    """It divides integers, which gives the default type."""
    usual = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        return build(rows, width)
    finally:
        torch.set_default_dtype(usual)
