"""Gives every position that the server admits a row, whatever made it admit that many."""

from __future__ import annotations

from functools import cache

from rope_shim.compat import serving
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.log import logger
from rope_shim.core.swaps import Target


def apply(target: Target) -> None:
    on_get_rope(target, _lengthen, Phase.LENGTH)


def _lengthen(call: Call) -> None:
    spec, served = call.spec, serving.longest_sequence() or 0
    is_scaled = spec.kind.endswith(("yarn", "linear", "llama_scaling"))
    base = spec.max_position if spec.kind == "linear" else spec.trained
    if isinstance(spec.get("factor"), list) or not call.caller:
        return
    if served <= (reach := base * spec.factor if is_scaled else spec.max_position):
        return
    rows = served + serving.draft_tokens()
    call.set_rows(lambda stock: stock if stock >= served else rows, rows)
    # What the settings themselves allow is no news, and a draft's length costs only speed.
    allowed = max(reach, spec.max_position * (1 if is_scaled else spec.get("factor", 1)))
    if served > max(allowed, spec.max_position) and not serving.is_speculating():
        _warn(int(allowed), served)


@cache
def _warn(trained: int, served: int) -> None:
    logger.warning(
        "max_model_len is %d, and the rope's settings reach %d. The rows between have been added, "
        "but they are beyond the length that the model was trained for",
        served,
        trained,
    )
