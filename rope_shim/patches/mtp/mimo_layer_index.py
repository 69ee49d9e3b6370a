"""Sends MiMo's MTP weights to the layer that exists.

The checkpoint counts its MTP layers from 0. The V1 engine's draft counts on from the target's last
layer; V0 gives the draft a config with no other layers, so there the shift is 0.
"""

from __future__ import annotations

import re
from typing import Any

from rope_shim.core.swaps import Function, Target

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
