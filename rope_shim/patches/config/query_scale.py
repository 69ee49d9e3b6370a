"""Puts `llama_4_scaling_beta` where vLLM's models look for it, as Mistral's own format does."""

from __future__ import annotations

from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _parsed, _settings
from rope_shim.patches.config._settings import ALL, NEW, TRAINED
from rope_shim.probing import Finding, NotApplicable

BETA = "llama_4_scaling_beta"


def apply(target: Target) -> None:
    @target.wrap("get_config")
    def with_query_scale(original: Function, *args: Any, **kwargs: Any) -> Any:
        config = original(*args, **kwargs)
        text = _parsed.language_parts(config)[-1]
        settings = _settings.split(getattr(text, NEW, None)).get(ALL, {})
        is_set = settings.get(BETA) and settings.get(TRAINED)
        if is_set and getattr(text, "llama_4_scaling", None) is None:
            text.llama_4_scaling = {"beta": settings[BETA], TRAINED: settings[TRAINED]}
            what = "queries scaled by position"
            target.acted(changes_keys=True, what=what, values=text.llama_4_scaling)
        return config


def probe() -> Finding:
    from rope_shim.compat import features
    from rope_shim.probing.fixtures import configs, layers, testbed

    if not (features.transformers_has_rope_parameters() and testbed.has_model("mistral")):
        raise NotApplicable("this install cannot read Ministral 3's config")
    settings = {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4.0, TRAINED: 256, BETA: 0.1}
    kind = {"architectures": ["MistralForCausalLM"], "model_type": "ministral3"}
    parsed = configs.parse({**configs.LLAMA, **kind, "num_key_value_heads": 1, NEW: settings})
    with testbed.vllm_context():
        layer = layers.build("mistral", "MistralAttention", parsed.hf_text_config)
    beta = getattr(layer, BETA, 0)
    return Finding.check(beta == 0.1, f"queries are scaled with a beta of {beta}")
