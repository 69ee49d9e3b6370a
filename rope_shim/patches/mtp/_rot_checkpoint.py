"""What a checkpoint says about its `rot.weight`, and whether the weights agree."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rope_shim.core.errors import describe

if TYPE_CHECKING:
    import torch

WEIGHT, FLAG = "rot.weight", "is_rot_used"
DESCRIPTION = "quant_model_description.json"


@dataclass(frozen=True)
class RotCheckpoint:
    """Faults wait for the weights, so that a draft with dummy weights still starts."""

    name: str  # a folder or a hub id
    flagged: bool = False
    fault: str = ""  # the description is there, and cannot be used
    unreachable: str = ""  # the hub could not say whether there is one

    def check_description(self) -> None:
        if self.fault:
            raise self._error(f"{self.name}/{DESCRIPTION} {self.fault}")

    def check_weight(self, weight: torch.Tensor, width: int) -> None:
        if not self.flagged:
            lack = self.unreachable or f'does not set "{FLAG}": true'
            raise self._error(f"it has {WEIGHT}, but {self.name}/{DESCRIPTION} {lack}")
        if weight.shape != (width, width) or not weight.is_floating_point():
            raise self._error(
                f"{WEIGHT} (usually in {self.name}/rot.safetensors) is {weight.dtype} of shape "
                f"{list(weight.shape)}, and must be floating point of shape {[width, width]}"
            )

    def missing_weight(self) -> ValueError:
        return self._error(
            f'{self.name}/{DESCRIPTION} sets "{FLAG}", but the weights have no {WEIGHT}. '
            "Is rot.safetensors there, and listed in model.safetensors.index.json if that exists?"
        )

    def _error(self, cause: str) -> ValueError:
        return ValueError(f"rope-shim cannot load this checkpoint's MTP draft: {cause}")


def inspect_checkpoint(vllm_config: Any) -> RotCheckpoint:
    """Never raises for what a checkpoint holds or lacks."""
    model = vllm_config.speculative_config.draft_model_config
    name = str(model.model)
    if description := getattr(vllm_config.quant_config, "quant_description", None):
        return _judge(name, description)
    return (_inspect if os.path.isdir(name) else _inspect_on_hub)(name, model.revision)


def _inspect(name: str, revision: str | None) -> RotCheckpoint:
    try:
        return _judge(name, _read_description(name, revision))
    except Exception as error:
        if os.path.isdir(name) or isinstance(error, (json.JSONDecodeError, UnicodeError)):
            return RotCheckpoint(name, fault=f"cannot be read: {describe(error)}")
        # An ordinary checkpoint must load without the hub's answer.
        return RotCheckpoint(name, unreachable=f"could not be fetched: {describe(error)}")


# Every MTP layer asks, and a hub that cannot be reached makes each one wait.
_inspect_on_hub = lru_cache(maxsize=1)(_inspect)


def _judge(name: str, description: Any) -> RotCheckpoint:
    if not isinstance(description, dict):
        return RotCheckpoint(name, fault="does not hold a JSON object")
    flag = description.get(FLAG, False)
    if not isinstance(flag, bool):
        return RotCheckpoint(name, fault=f'sets "{FLAG}" to {flag!r:.40}, not to true or false')
    return RotCheckpoint(name, flagged=flag)


def _read_description(checkpoint: str, revision: str | None) -> Any:
    if os.path.isdir(checkpoint):
        path = Path(checkpoint, DESCRIPTION)
        return json.loads(path.read_bytes()) if os.path.lexists(path) else {}
    from vllm.transformers_utils.repo_utils import get_hf_file_to_dict

    found = get_hf_file_to_dict(DESCRIPTION, checkpoint, revision)
    return {} if found is None else found
