"""Admits no more tokens than dynamic NTK's table was built for.

vLLM admits `factor` times the configured length but builds rows only up to that length. A longer
prompt needs a higher base, and a shorter one must not have it, so no added rows could be right.
Below the trained length, vLLM's formula lowers the base, or makes it complex; it should stay.
"""

from __future__ import annotations

from typing import Any

from rope_shim.compat import serving
from rope_shim.compat.get_rope import Call, Phase, on_get_rope
from rope_shim.core.log import logger
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _parsed

TRAINED = "max_trained_positions"


def apply(target: Target) -> None:
    on_get_rope(target, _amend, Phase.MATHS)


def apply_to_config(target: Target) -> None:
    @target.wrap("ModelConfig.get_and_verify_max_len")
    def within_table(original: Function, model_config: Any, max_model_len: Any) -> Any:
        length, rows = original(model_config, max_model_len), _rows(model_config)
        if not rows or length <= rows or not _takes_configured_length(model_config):
            return length
        what = f"max_model_len from {length:,} to {rows:,}, where dynamic NTK's table ends"
        target.acted(changes_keys=False, what=what)
        if max_model_len not in (None, -1):
            logger.warning("lowered %s. %s", what, _way_out(length, rows))
        return rows


def _rows(model_config: Any) -> int | None:
    """None for a model that has no dynamic NTK."""
    text = model_config.hf_text_config
    for settings in _parsed.read(text).values():
        if settings["rope_type"] == "dynamic" and not settings.get("alpha"):
            return getattr(text, "max_position_embeddings", None)
    return None


def _takes_configured_length(model_config: Any) -> bool:
    """Nomic's models build their table for the served length, and the back end builds none."""
    is_nomic = any("NomicBert" in each for each in model_config.architectures)
    return not (is_nomic or serving.is_left_to_transformers(model_config))


def _way_out(length: int, trained: int) -> str:
    return (
        f"To serve {length:,} tokens with one higher base, which changes the output for short "
        f'prompts too, add --hf-overrides \'{{"max_position_embeddings": {length}, '
        f'"rope_parameters": {{"{TRAINED}": {trained}}}}}\''
    )


def _amend(call: Call) -> None:
    spec = call.spec
    if spec.is_dynamic and spec.get(TRAINED, 0) > spec.max_position:
        call.amend({TRAINED: spec.max_position})
