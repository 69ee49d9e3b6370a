"""Reads a folder saved by speculators, which is a draft that names its own target."""

from __future__ import annotations

import importlib
from dataclasses import replace

from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.model import Model
from rope_shim.checking.read.serve_line import ServeLine
from rope_shim.core.errors import describe_whole


def line_for_target(model: Model) -> ServeLine | None:
    """What vLLM turns the line into. None for any other model, or before vLLM knew the format."""
    configs, line = importlib.import_module("vllm.transformers_utils.config"), model.line
    if not model.document.get("speculators_config"):
        return None
    folder, given = str(model.path.parent), line.options.get("speculative_config")
    try:
        if hasattr(configs, "maybe_override_with_speculators"):
            target, _, speculative = configs.maybe_override_with_speculators(
                folder, folder, False, vllm_speculative_config=given
            )
        elif hasattr(configs, "maybe_override_with_speculators_target_model"):  # before 0.11
            target, _ = configs.maybe_override_with_speculators_target_model(folder, folder, False)
            draft = configs.get_config(folder, False)
            speculative = {
                "method": draft.method,
                "num_speculative_tokens": draft.num_lookahead_tokens,
            }
        else:
            return None
    except Exception as error:
        raise BadInput(f"this vLLM does not accept the line: {describe_whole(error)}") from None
    speculative = {**speculative, "model": line.model, "revision": line.options.get("revision")}
    return replace(line.but(speculative_config=speculative), model=target)
