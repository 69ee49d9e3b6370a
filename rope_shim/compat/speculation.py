"""Where each release loads a draft, and what it knows about it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from rope_shim.compat import serving
from rope_shim.core.packages import locate

_SPEC_NAME = re.compile(r"(^|[._])(mtp|nextn)")
_LAYER = re.compile(r"^(?:(?:model|language_model|backbone)\.)*layers\.(\d{1,9})\.")


def attaching_function(module: ModuleType) -> str:
    """The path of what loads a draft and then shares the target's embedding and head with it."""
    owners = (name for name in ("SpecDecodeBaseProposer", "EagleProposer") if hasattr(module, name))
    return next((f"{owner}.load_model" for owner in owners), "load_eagle_model")


def of_draft(model_config: Any, vllm_config: Any = None) -> Any:
    """The speculative config, if this is the model config of a draft whose loading is known."""
    spec: Any = getattr(vllm_config or serving.current_config(), "speculative_config", None)
    if getattr(spec, "draft_model_config", None) is not model_config or model_config is None:
        return None
    is_draft = model_config is not spec.target_model_config
    is_known = is_mtp(spec) or spec.method in ("eagle", "eagle3", "dflash", "draft_model")
    return spec if is_draft and is_known else None


def is_mtp(spec: Any) -> bool:
    return str(spec.method).endswith("mtp")


def is_whole_model(spec: Any) -> bool:
    """It reads tokens and not the target's states, and is given none of the target's parts."""
    return bool(spec.method == "draft_model")


def is_gemma4(spec: Any) -> bool:
    return bool(spec.draft_model_config.hf_config.model_type == "gemma4_mtp")


def shares_checkpoint(spec: Any) -> bool:
    """One folder may be typed in several ways."""
    draft, target = (
        str(each.model) for each in (spec.draft_model_config, spec.target_model_config)
    )
    return os.path.realpath(draft) == os.path.realpath(target)


def own_weights(spec: Any, names: Iterable[str]) -> list[str]:
    """Those of a checkpoint's weights that are the draft's, in any family's naming."""
    names = list(names)
    if is_whole_model(spec) or is_gemma4(spec):
        return names
    layers = spec.target_model_config.hf_text_config.num_hidden_layers
    own = mtp_weights(names, layers) if is_mtp(spec) or shares_checkpoint(spec) else []
    # Another checkpoint may be a whole model too, or else is nothing but the draft.
    return own if own or shares_checkpoint(spec) else names


def mtp_weights(names: Iterable[str], target_layers: int) -> list[str]:
    return [
        name
        for name in names
        if _SPEC_NAME.search(name) or ((at := _LAYER.match(name)) and int(at[1]) >= target_layers)
    ]


def draft_in(worker: Any) -> Any:
    """Its model, where this worker holds one whose loading is known."""
    spec, runner = worker.vllm_config.speculative_config, getattr(worker, "model_runner", None)
    if not (spec and of_draft(spec.draft_model_config, worker.vllm_config)):
        return None
    proposer = getattr(runner, "speculator", None) or getattr(runner, "drafter", None)
    draft = getattr(proposer, "model", None)
    return getattr(draft, "unwrap", lambda: draft)()  # from its CUDA graphs


def load_config_of(worker: Any) -> Any:
    """The draft's, as it is now: an RL stack changes it after a dummy start."""
    own = getattr(worker.vllm_config.speculative_config, "draft_load_config", None)
    return own or getattr(worker.model_runner, "load_config", worker.vllm_config.load_config)


def loads_dummies(worker: Any) -> bool:
    given = load_config_of(worker).load_format
    return bool(getattr(given, "value", given) == "dummy")


def drafts_get_targets_axes() -> bool:
    """From 0.11.1 to 0.14, beside an MRoPE target, a draft is given positions on three axes."""
    proposer = locate("vllm.v1.spec_decode.eagle")
    line = "self.uses_mrope = self.vllm_config.model_config.uses_mrope"
    return bool(proposer and proposer.is_file() and line in proposer.read_text())
