"""Gives YaRN the settings that neither optimum-rbln nor transformers read before 4.51."""

from __future__ import annotations

import copy
from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.patches.rbln import _warnings
from rope_shim.rotary import scaling
from rope_shim.rotary.spec import RopeSpec


def apply(target: Target) -> None:
    @target.wrap("ROPE_INIT_FUNCTIONS.yarn")
    def with_every_setting(original: Function, config: Any, *args: Any, **kwargs: Any) -> Any:
        settings, length = config.rope_scaling, config.max_position_embeddings
        old_freqs, old_gain = original(config, *args, **kwargs)
        width = 2 * len(old_freqs)
        spec = RopeSpec(width, width, length, config.rope_theta, True, settings)

        as_trained = copy.deepcopy(config)
        as_trained.max_position_embeddings = spec.trained
        freqs, gain = original(as_trained, *args, **kwargs)
        if not settings.get("truncate", True):
            freqs = scaling.unrounded_yarn_frequencies(spec).float()
        if spec.get("mscale") and spec.get("mscale_all_dim"):
            gain = scaling.configured_gain(spec)

        if gain != old_gain or not freqs.equal(old_freqs):
            _warnings.warn_of_new_table(target, "yarn")
        return freqs, gain
