"""Sends MiMo's MTP weights to the layer that exists.

The checkpoint counts its MTP layers from 0. The V1 engine's draft counts on from the target's last
layer; V0 gives the draft a config with no other layers, so there the shift is 0.
"""

from __future__ import annotations

import re
from types import SimpleNamespace
from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.probing import Finding, NotApplicable

_INDEX = re.compile(r"(?<=^model\.mtp_layers\.)\d+(?=\.)")


def apply(target: Target) -> None:
    @target.wrap("MiMoMTP.map_model_name_to_mtp_param_name")
    def count_on(original: Function, draft: Any, name: str) -> str:
        mapped: str = original(draft, name)
        if _INDEX.findall(mapped) != _INDEX.findall(name):  # a build with upstream's fix
            return mapped
        if _INDEX.search(mapped) and draft.config.num_hidden_layers:
            target.acted(changes_keys=False)
        return _INDEX.sub(lambda index: str(int(index[0]) + draft.config.num_hidden_layers), mapped)


def probe() -> Finding:
    from rope_shim.probing.fixtures import testbed

    draft_class = testbed.model_module("mimo_mtp").MiMoMTP
    if not hasattr(draft_class, "map_model_name_to_mtp_param_name"):
        raise NotApplicable("this release maps MiMo's names with a table")
    draft = testbed.hollow(draft_class, config=SimpleNamespace(num_hidden_layers=36))
    found = draft.map_model_name_to_mtp_param_name("model.mtp_layers.0.mlp.down_proj.weight")
    right = found == "model.mtp_layers.36.mtp_block.mlp.down_proj.weight"
    return Finding.check(right, f"the first MTP layer of 36-layer MiMo goes to {found}")
