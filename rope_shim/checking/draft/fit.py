"""Whether a draft was made for this target. One that was not may load, and then fail."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rope_shim.compat import speculation

_PADDING = 0.01  # of a vocabulary, by which models with one tokenizer may differ


def misfits(spec: Any, target: Any) -> Iterator[str]:
    """`target` is the miniature's model, if it could be built."""
    if speculation.is_whole_model(spec):
        return  # vLLM compares their vocabularies
    served, draft = spec.target_model_config, spec.draft_model_config
    own, theirs = draft.hf_config, served.get_hidden_size()
    stated = (getattr(own, key, None) for key in ("target_hidden_size", "backbone_hidden_size"))
    if (width := next(filter(None, stated), draft.get_hidden_size())) != theirs:
        yield f"it reads states {width:,} wide, and the target's are {theirs:,}"
    tokens, known = draft.get_vocab_size(), served.get_vocab_size()
    if abs(tokens - known) > _PADDING * known:
        yield f"its vocabulary has {tokens:,} tokens, and the target's {known:,}"
    layers = served.hf_text_config.num_hidden_layers
    if (deepest := max(_layers_read(own), default=0)) > layers:
        yield f"it reads the state after {deepest} layers, and the target has {layers}"
    reads_layers = spec.method in ("eagle3", "dflash") and _section(own, "eagle_config").get(
        "use_aux_hidden_state", True
    )
    if reads_layers and target is not None and not hasattr(target, "set_aux_hidden_state_layers"):
        yield f"this vLLM's {type(target).__name__} cannot give it the states of inner layers"


def _layers_read(config: Any) -> list[int]:
    """For each state that it reads, how many layers lie before it."""
    after = _section(config, "dflash_config").get("target_layer_ids") or ()
    return getattr(config, "eagle_aux_hidden_state_layer_ids", None) or [n + 1 for n in after]


def _section(config: Any, name: str) -> dict[str, Any]:
    return getattr(config, name, None) or {}
