"""Gives an MTP draft its target's rope and length, which overrides have changed."""

from __future__ import annotations

from typing import Any

from rope_shim.compat import speculation
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import tolerated
from rope_shim.patches.config import _parsed
from rope_shim.patches.config._settings import OLD, THETA, TRAINED

LENGTH = "max_position_embeddings"


def apply(target: Target) -> None:
    @target.wrap("SpeculativeConfig.__post_init__")
    def following(original: Function, spec: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(spec, *args, **kwargs)
        with tolerated(target.patch_id, "give the draft its target's rope"):
            has_draft = speculation.is_mtp(spec) and spec.draft_model_config is not None
            if has_draft and speculation.shares_checkpoint(spec) and _follow(spec):
                with target.acts.set_aside() as acts:
                    target.acted(changes_keys=False, what="the draft given its target's rope")
                target.acts.send(acts, spec.target_model_config)
        return result


def _follow(spec: Any) -> bool:
    served, draft = spec.target_model_config, spec.draft_model_config
    ours, theirs = (_parsed.language_parts(each.hf_config)[-1] for each in (draft, served))
    length = min(served.max_model_len, spec.max_model_len or served.max_model_len)
    is_overridden = any(getattr(served, name, None) for name in ("hf_overrides", OLD, THETA))
    differs = is_overridden and _parsed.read(ours) != _parsed.read(theirs)
    if differs:
        _parsed.write(draft.hf_config, _parsed.read(theirs))
    if not differs and draft.max_model_len >= length:
        return False
    vars(ours).update({key: vars(theirs)[key] for key in (LENGTH, TRAINED) if key in vars(theirs)})
    draft.max_model_len = length
    return True
