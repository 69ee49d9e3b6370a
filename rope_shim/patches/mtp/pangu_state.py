"""Lets openPangu's MTP run the `forward` that it inherits from DeepSeek's.

That `forward` came to return a pair, which the proposer unpacks only for DeepSeek, and then to
read a setting that openPangu's decoder block does not have.
"""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Target
from rope_shim.patches.mtp import _normed_state


def apply(target: Target) -> None:
    def declare_whole_output(layer: Any) -> None:
        target.acted(changes_keys=False)
        if not hasattr(layer.mtp_block, "use_sequence_parallel_moe"):
            layer.mtp_block.use_sequence_parallel_moe = False  # its MoE gathers its own output

    _normed_state.move_norm(
        target, "OpenPangu", "OpenPanguMTP", built=declare_whole_output, returned=_one_state
    )


def _one_state(output: Any) -> Any:
    return output[0] if isinstance(output, tuple) else output
