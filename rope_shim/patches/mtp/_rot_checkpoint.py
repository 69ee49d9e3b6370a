"""What a checkpoint says about its `rot.weight`, and whether the weights agree."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rope_shim.core.errors import describe

if TYPE_CHECKING:
    import torch

WEIGHT, FLAG = "rot.weight", "is_rot_used"
DESCRIPTION = "quant_model_description.json"


@dataclass(frozen=True)
class RotCheckpoint:
    name: str  # a folder or a hub id
    revision: str | None = None
    flagged: bool = False
    fault: str = ""  # why the description cannot be used
    unasked: bool = False  # only the hub knows, and an ordinary checkpoint must not cost a request

    @classmethod
    def inspect(cls, vllm_config: Any) -> RotCheckpoint:
        """It opens no connection, and never raises for what a checkpoint holds or lacks."""
        model = vllm_config.speculative_config.draft_model_config
        checkpoint = cls(str(model.model), model.revision)
        if description := getattr(vllm_config.quant_config, "quant_description", None):
            return checkpoint._judged(description)
        return checkpoint._read(may_ask=False)

    def asked(self) -> RotCheckpoint:
        """For a checkpoint that has turned out to hold the matrix."""
        return self._read(may_ask=True) if self.unasked else self

    def fault_of(self, weight: torch.Tensor, width: int) -> str:
        if not self.flagged:
            lack = self.fault or f'does not set "{FLAG}": true'
            return f"the checkpoint has {WEIGHT}, but {self.name}/{DESCRIPTION} {lack}"
        if weight.shape != (width, width) or not weight.is_floating_point():
            return (
                f"{WEIGHT} (usually in {self.name}/rot.safetensors) is {weight.dtype} of shape "
                f"{list(weight.shape)}, and must be floating point of shape {[width, width]}"
            )
        return ""

    def fault_without_weight(self) -> str:
        if not self.flagged:
            return self.fault and f"{self.name}/{DESCRIPTION} {self.fault}"
        return (
            f'{self.name}/{DESCRIPTION} sets "{FLAG}", but the weights have no {WEIGHT}. '
            "See that rot.safetensors is there, and in model.safetensors.index.json if that exists"
        )

    def _read(self, *, may_ask: bool) -> RotCheckpoint:
        try:
            if os.path.isdir(self.name):
                path = Path(self.name, DESCRIPTION)
                return self._judged(json.loads(path.read_bytes()) if os.path.lexists(path) else {})
            if may_ask:
                from vllm.transformers_utils.repo_utils import get_hf_file_to_dict

                found = get_hf_file_to_dict(DESCRIPTION, self.name, self.revision)
                return self._judged({} if found is None else found)
            if cached := _in_hub_cache(self.name, self.revision):
                return self._judged(json.loads(Path(cached).read_bytes()))
            return RotCheckpoint(self.name, self.revision, unasked=True)
        except Exception as error:
            return RotCheckpoint(self.name, fault=f"cannot be read: {describe(error)}")

    def _judged(self, description: Any) -> RotCheckpoint:
        if not isinstance(description, dict):
            return RotCheckpoint(self.name, fault="does not hold a JSON object")
        flag = description.get(FLAG)
        if not isinstance(flag, (bool, type(None))):
            fault = f'sets "{FLAG}" to {flag!r:.40}, not to true or false'
            return RotCheckpoint(self.name, fault=fault)
        return RotCheckpoint(self.name, flagged=bool(flag))


def _in_hub_cache(name: str, revision: str | None) -> str:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(name, DESCRIPTION, revision=revision)
    except ValueError:  # not a hub id, but an object store's address or a file
        return ""
    return found if isinstance(found, str) else ""
