"""Gives YaRN the settings that neither optimum-rbln nor transformers read before 4.51."""

from __future__ import annotations

import copy
from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.rbln import tables
from rope_shim.probing import Finding, NotApplicable
from rope_shim.rotary import reference


def apply(target: Target) -> None:
    @target.wrap("ROPE_INIT_FUNCTIONS.yarn")
    def with_every_setting(original: Function, config: Any, *args: Any, **kwargs: Any) -> Any:
        settings = config.rope_scaling
        factor = settings["factor"]
        trained = settings.get("original_max_position_embeddings") or config.max_position_embeddings
        as_trained = copy.deepcopy(config)
        as_trained.max_position_embeddings = trained
        freqs, gain = original(as_trained, *args, **kwargs)

        if not settings.get("truncate", True):
            turns = settings.get("beta_fast") or 32, settings.get("beta_slow") or 1
            freqs = reference.yarn_frequencies(
                2 * len(freqs), config.rope_theta, factor, trained, *turns, truncate=False
            ).float()
        mscale, all_dim = settings.get("mscale"), settings.get("mscale_all_dim")
        if mscale and all_dim and settings.get("attention_factor") is None:
            gain = reference.yarn_gain(factor, mscale) / reference.yarn_gain(factor, all_dim)

        old_freqs, old_gain = original(config, *args, **kwargs)
        if gain != old_gain or not freqs.equal(old_freqs):
            tables.warn_of_new_table("yarn")
        return freqs, gain


def probe() -> Finding:
    if tables.transformers_reads_yarn_length():
        raise NotApplicable("this transformers reads them, so rbln.rope-settings covers it")
    settings = {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 256}
    config = tables.llama_config(settings, max_position_embeddings=4096)
    freqs = reference.yarn_frequencies(tables.HEAD_SIZE, 10000, 16, 256)
    with tables.caught_warnings():
        return Finding.measured(tables.error(config, 512, freqs, reference.yarn_gain(16)))
